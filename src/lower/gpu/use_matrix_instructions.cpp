#include <algorithm>
#include <optional>
#include <utility>

#include "lower/gpu/passes.hpp"
#include "lower/gpu/products.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::gpu {
namespace {

/// An update with what lies between it and the summed loop.
struct Update {
  std::vector<const For*> loops;
  Exprs guards;
  const Assign* assignment = nullptr;
};

const Assign* first_update(const Node& node) {
  const Assign* found = nullptr;
  visit_nodes(node, [&](const Node& inner) {
    const auto* assignment = as<Assign>(inner);
    found = found == nullptr && assignment != nullptr && is_matrix_update(*assignment) ? assignment
                                                                                       : found;
  });
  return found;
}

/// Whether an update lies inside the loop, and each loop between them picks among its accumulators.
bool is_summed_loop(const For& loop, const Block& block, Symbols inner = {}) {
  return std::ranges::any_of(block, [&](const Node& node) {
    if (const auto* deeper = as<For>(node)) {
      Symbols more = inner;
      more.push_back(deeper->iname);
      return is_summed_loop(loop, deeper->body, std::move(more));
    }
    if (const auto* branch = as<If>(node)) {
      return is_summed_loop(loop, branch->then_body, inner);
    }
    const auto* update = as<Assign>(node);
    return update != nullptr && is_matrix_update(*update) &&
           !mentions(update->target, loop.iname) && std::ranges::all_of(inner, [&](Symbol iname) {
             return mentions(update->target, iname);
           });
  });
}

std::vector<Substitution> iterations_of(const Work& work, const std::vector<const For*>& loops) {
  std::vector<Substitution> points(1);
  for (const For* loop : loops) {
    std::vector<Substitution> longer;
    for (const Substitution& point : points) {
      for (std::int64_t k = loop->begin->integer; k < loop->end->integer; k += loop->step) {
        longer.emplace_back(point)[loop->iname] = work.index(k);
      }
    }
    points = std::move(longer);
  }
  return points;
}

class Tensorizer {
 public:
  explicit Tensorizer(Work& work) : work_(work) {
    lowered::visit(work.body(), [&](const Node& node) {
      if (const auto* declared = as<Declare>(node)) {
        private_names_.insert(declared->storage.name);
      }
    });
  }

  void run() {
    work_.body() = converted(std::move(work_.body()), {});
    if (axes_) {
      arrange_warps(work_, axes_->first, axes_->second);
    }
    if (uses_warpgroups_) {
      map_nodes(work_.body(), [](Node&& node, Block& result) {
        if (as<Barrier>(node) != nullptr) {
          result.push_back(effect(Intrinsic::publish_stores));
        }
        result.push_back(std::move(node));
      });
    }
  }

 private:
  [[nodiscard]] bool differs_by_item(const Expr& expr) const {
    return uses_local_id(expr) || mentions_any(expr, private_names_);
  }

  /// All lanes must reach an instruction, so the `guards` that differ between them move inwards.
  Block converted(Block block, const Exprs& guards) {
    Block result;
    for (Node& node : block) {
      const Assign* update = first_update(node);
      if (update == nullptr) {
        auto* declared = as<Declare>(node);
        if (declared != nullptr && !declared->value.null() && !guards.empty()) {
          declared->value = select(all_of(guards), declared->value, zero_of(declared->value->type));
        }
        append(result, guarded(declared != nullptr ? Exprs{} : guards, block_of(std::move(node))));
      } else if (auto* branch = as<If>(node)) {
        append(result, converted(std::move(*branch), guards, Expr(update->target)));
      } else if (auto* loop = as<For>(node);
                 loop == nullptr || differs_by_item(loop->begin + loop->end)) {
        refuse(work_, update->target,
               "it must lie in a summed loop, and the loops around it must be the same for all "
               "work items");
      } else if (is_summed_loop(*loop, loop->body)) {
        append(result, instructions_for(*loop, guards));
      } else {
        loop->body = converted(std::move(loop->body), guards);
        result.push_back(std::move(node));
      }
    }
    return result;
  }

  Block converted(If branch, Exprs guards, const Expr& accumulator) {
    Exprs shared;
    for (const Expr& part : conjuncts(branch.condition)) {
      if (mentions_any(part, private_names_) ||
          (uses_local_id(part) && !branch.else_body.empty())) {
        refuse(work_, accumulator, "the conditions around it must not depend on private values");
      }
      (uses_local_id(part) ? guards : shared).push_back(part);
    }
    Block body = converted(std::move(branch.then_body), guards);
    if (branch.else_body.empty()) {
      return guarded(std::move(shared), std::move(body));
    }
    return block_of(
        If{branch.condition, std::move(body), converted(std::move(branch.else_body), guards)});
  }

  void find_updates(const Block& block, const Update& outer, std::vector<Update>& updates,
                    const Expr& accumulator) {
    for (const Node& node : block) {
      Update update = outer;
      const auto* loop = as<For>(node);
      const auto* branch = as<If>(node);
      update.assignment = as<Assign>(node);
      if (loop != nullptr && trip_count(*loop)) {
        update.loops.push_back(loop);
        find_updates(loop->body, update, updates, accumulator);
      } else if (branch != nullptr && branch->else_body.empty()) {
        std::ranges::copy(conjuncts(branch->condition), std::back_inserter(update.guards));
        find_updates(branch->then_body, update, updates, accumulator);
      } else if (update.assignment != nullptr && is_matrix_update(*update.assignment)) {
        updates.push_back(std::move(update));
      } else {
        refuse(work_, accumulator,
               "the summed loop must hold only tensorized updates, in loops of constant length",
               "give the other statements loops of their own with duplicate_inames");
      }
    }
  }

  Block instructions_for(const For& summed, const Exprs& guards) {
    std::vector<Update> updates;
    find_updates(summed.body, {.guards = guards}, updates, first_update(summed)->target);
    std::vector<Product> products;
    for (const Update& update : updates) {
      add_products(summed, update, products);
    }
    const auto by_warps = std::ranges::stable_partition(products, [](const Product& product) {
      return product.instruction->unit == MatrixInstruction::Unit::warpgroup;
    });
    Block result;
    if (!by_warps.empty()) {
      result = warp_products(work_, {by_warps.begin(), by_warps.end()});
    }
    products.erase(by_warps.begin(), by_warps.end());
    if (!products.empty()) {
      uses_warpgroups_ = true;
      append(result, warpgroup_products(work_, products));
    }
    return result;
  }

  [[nodiscard]] std::pair<Expr, Expr> factors_of(const Assign& update,
                                                 const MatrixInstruction& instruction) const {
    const Expr& sum = update.value;
    const bool may_subtract = instruction.operand == float64;
    const Expr term = sum.is(Op::add) || (sum.is(Op::subtract) && may_subtract)
                          ? sum.operand(sum.operand(0) == update.target ? 1 : 0)
                          : sum;
    if (!term.is(Op::multiply) ||
        (sum != update.target + term && sum != term + update.target &&
         sum != update.target - term) ||
        !private_names_.contains(update.target->name)) {
      refuse(work_, update.target,
             "it must have the form acc = acc + left*right, with a private acc");
    }
    const auto operand = [&](const Expr& factor) {
      const Expr& narrow =
          factor.is(Op::cast) && factor->type != instruction.operand ? factor.operand(0) : factor;
      if (narrow->type != instruction.operand || sum->type != instruction.accumulator) {
        refuse(work_, update.target,
               fmt::format("{} adds products of {} to {}, not of {} to {}", instruction.name,
                           instruction.operand, instruction.accumulator, narrow->type, sum->type));
      }
      if (mentions_any(narrow, private_names_)) {
        refuse(work_, update.target,
               "its factors must not read private values, since other work items load them",
               "turn the temporary into a rule with assignment_to_subst");
      }
      return narrow;
    };
    return {operand(term.operand(0)), operand(term.operand(1))};
  }

  /// An axis with a multiple of `count` work items that `user` depends on and `other` does not.
  [[nodiscard]] std::optional<std::size_t> axis_for(const Expr& user, const Expr& other,
                                                    std::int64_t count) const {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (work_.launch().group_size[axis] % count == 0 && uses_local_id(user, axis) &&
          !uses_local_id(other, axis)) {
        return axis;
      }
    }
    return {};
  }

  /// The left factor is the one along the higher axis, unless only the other way round fits.
  void assign_axes(Product& product) {
    std::optional<Product> best;
    for (int turn = 0; turn < 2; ++turn, std::swap(product.left, product.right)) {
      const auto rows = axis_for(product.left, product.right, 8);
      const auto columns = axis_for(product.right, product.left, 4);
      if (rows && columns && (!best || *rows > *columns)) {
        best = product;
        best->row_axis = *rows;
        best->column_axis = *columns;
      }
    }
    if (!best || axes_.value_or(std::pair(best->column_axis, best->row_axis)) !=
                     std::pair(best->column_axis, best->row_axis)) {
      refuse(work_, product.accumulator,
             "one factor alone must vary along a local axis of 8, 16, ... work items, and the "
             "other alone along "
             "one of 4, 8, ..., with the same two axes throughout a launch");
    }
    product = *best;
    axes_ = {product.column_axis, product.row_axis};
  }

  /// Whether `expr` depends on a loop or an axis that `factor` has and `other` lacks.
  static bool follows(const Expr& expr, const Expr& factor, const Expr& other,
                      const Update& update) {
    return any_node(expr, [&](const Expr& node) {
      const bool varies =
          node.is(Op::local_id) ||
          (node.is(Op::variable) && std::ranges::count(update.loops, node->name, &For::iname) > 0);
      const auto has_node = [&](const Expr& whole) {
        return any_node(whole, [&](auto& part) { return part == node; });
      };
      return varies && has_node(factor) && !has_node(other);
    });
  }

  /// A row or a column outside the domain has accumulators that nothing reads, and a term outside
  /// it is zero times zero.
  void apply_guards(Product& product, const Update& update) const {
    Exprs on_left;
    Exprs on_right;
    for (const Expr& guard : update.guards) {
      const bool on_rows = follows(guard, product.left, product.right, update);
      const bool on_columns = follows(guard, product.right, product.left, update);
      if (int{on_rows} + int{on_columns} + int{mentions(guard, product.summed)} > 1 ||
          reads_memory(guard)) {
        refuse(
            work_, product.accumulator,
            fmt::format(
                "its rows, columns and terms must have bounds of their own, but it runs where {}",
                guard));
      }
      if (!on_columns) {
        on_left.push_back(guard);
      }
      if (!on_rows) {
        on_right.push_back(guard);
      }
    }
    for (auto [factor, guards] :
         {std::pair(&product.left, &on_left), std::pair(&product.right, &on_right)}) {
      *factor =
          guards->empty() ? *factor : select(all_of(*guards), *factor, zero_of((*factor)->type));
    }
  }

  void add_products(const For& summed, const Update& update, std::vector<Product>& products) {
    const MatrixInstruction& instruction = matrix_instruction(update.assignment->instruction.str());
    Product product{.instruction = &instruction,
                    .accumulator = update.assignment->target,
                    .is_subtracted = update.assignment->value.is(Op::subtract),
                    .summed = summed.iname};
    if (!products.empty() && products[0].instruction->depth != instruction.depth) {
      refuse(work_, product.accumulator, "the instructions of one loop must have the same depth");
    }
    if (!instruction.runs_on(work_.target().compute_capability)) {
      refuse(work_, product.accumulator,
             fmt::format("{} needs sm_{}, and the device is sm_{}", instruction.name,
                         instruction.compute_capability, work_.target().compute_capability));
    }
    product.depth = trip_count(summed).value_or(0);
    if (product.depth == 0 || product.depth % instruction.depth != 0 || summed.step != 1) {
      refuse(work_, product.accumulator,
             fmt::format("the length of '{}' must be a constant multiple of {}", summed.iname,
                         instruction.depth));
    }
    product.first = summed.begin->integer;
    std::tie(product.left, product.right) = factors_of(*update.assignment, instruction);
    assign_axes(product);

    std::array<std::vector<const For*>, 3> loops;
    for (const For* loop : update.loops) {
      const bool in_left = mentions(product.left, loop->iname);
      loops.at(in_left == mentions(product.right, loop->iname) ? 2
               : in_left                                       ? 0
                                                               : 1)
          .push_back(loop);
    }
    product.rows = iterations_of(work_, loops[0]);
    product.columns = iterations_of(work_, loops[1]);
    if (std::ssize(product.rows) % (instruction.rows / 8) != 0 || product.columns.size() % 2 != 0) {
      refuse(work_, product.accumulator,
             fmt::format(
                 "a work item must have a multiple of {} rows and of 2 columns, but has {} by {}",
                 instruction.rows / 8, product.rows.size(), product.columns.size()),
             "split its loops, and tag the inner parts ilp");
    }
    apply_guards(product, update);
    for (const Substitution& batch : iterations_of(work_, loops[2])) {
      Product& one = products.emplace_back(product);
      for (Expr* expr : {&one.accumulator, &one.left, &one.right}) {
        *expr = substitute(*expr, batch);
      }
    }
  }

  Work& work_;
  NameSet private_names_;
  std::optional<std::pair<std::size_t, std::size_t>> axes_;  ///< Of columns and of rows.
  bool uses_warpgroups_ = false;
};

}  // namespace

Expr Product::accumulator_at(std::size_t row, std::size_t column) const {
  return simplify_subscripts(substitute(substitute(accumulator, rows[row]), columns[column]));
}

Expr Product::instruction_number() const { return instruction - matrix_instructions().data(); }

void refuse(const Work& work, const Expr& accumulator, const std::string& condition,
            std::string help) {
  throw Error(ErrorCode::transform,
              fmt::format("kernel '{}': the update of '{}' cannot be tensorized: {}",
                          work.kernel().name(), accumulator->name, condition),
              std::move(help));
}

void use_matrix_instructions(Work& work) { Tensorizer(work).run(); }

}  // namespace treadle::gpu
