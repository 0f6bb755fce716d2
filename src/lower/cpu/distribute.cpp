#include "lower/cpu/distribute.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

namespace treadle::cpu {
namespace {

bool is_barrier(const Node& node) { return as<lowered::Barrier>(node) != nullptr; }

/// The statements between two cuts. It is held in the tree as an `If` with a null condition, around
/// an `If` with its guard.
Node make_run(const Exprs& guards, Block statements) {
  return If{{}, block_of(If{all_of(guards), std::move(statements)})};
}

If* as_run(Node& node) {
  If* marker = as<If>(node);
  return marker != nullptr && marker->condition.null() ? as<If>(marker->then_body[0]) : nullptr;
}

class Distributor {
 public:
  Distributor(Context& context, const std::vector<For>& axes, Cut cut)
      : context_(context), axes_(axes), cut_(cut) {
    for (const For& axis : axes | std::views::reverse) {
      axis_names_.insert(axis.iname);
      first_iteration_.emplace(axis.iname, index_literal(0));
      iteration_ = iteration_ + index_literal(iterations_) * index_variable(axis.iname);
      iterations_ *= axis.end->integer;
    }
    varying_ = axis_names_;
  }

  Block run(Block body) {
    find_variables(body);
    if (cut_ == Cut::loops) {
      prepare(body);
    }
    for (std::size_t known = 0; known != varying_.size();) {
      known = varying_.size();
      find_varying(body);
    }
    Block result = cut_into_runs(std::move(body), {});
    count_users(result);
    finish(result);
    return result;
  }

 private:
  void find_variables(const Block& body) {
    lowered::visit(body, [this](const Node& node) {
      if (as<Declare>(node) != nullptr) {
        variables_.insert(written_name(node));
      }
    });
  }

  [[nodiscard]] bool is_stable(const Expr& expr) const {
    return !reads_memory(expr) && !mentions_any(expr, variables_);
  }

  /// Gives triangular loops the same bounds in all iterations, and the conditions around loops a
  /// form that can be tested again and again.
  void prepare(Block& body) {
    map_nodes(body, [this](Node&& node, Block& result) {
      if (auto* loop = as<For>(node)) {
        take_hull(*loop);
      }
      auto* branch = as<If>(node);
      if (branch == nullptr || (!has_loop(branch->then_body) && !has_loop(branch->else_body))) {
        result.push_back(std::move(node));
        return;
      }
      Expr condition = branch->condition;
      if (!is_stable(condition)) {
        const Symbol name = context_.fresh("condition");
        variables_.insert(name);
        result.emplace_back(declare_value(name, condition));
        condition = variable(name, boolean);
      }
      append(result, guarded_alone(condition, std::move(branch->then_body)));
      append(result, guarded_alone(!condition, std::move(branch->else_body)));
    });
  }

  static Block guarded_alone(const Expr& condition, Block body) {
    return body.empty() ? Block{} : block_of(If{condition, std::move(body)});
  }

  void take_hull(For& loop) {
    if ((!mentions_any(loop.begin, axis_names_) && !mentions_any(loop.end, axis_names_)) ||
        !is_stable(loop.begin) || !is_stable(loop.end)) {
      return;
    }
    const Indices& indices = context_.indices();
    const auto begin = indices.bound(indices.expand(loop.begin), axis_names_, Indices::Side::lower);
    const auto end = indices.bound(indices.expand(loop.end), axis_names_, Indices::Side::upper);
    if (!begin || !end) {
      return;
    }
    // The old name has the old range, under which the guards would fold away.
    For hull = context_.new_loop(loop.iname, index_of(*begin), index_of(*end));
    const Expr value = index_variable(hull.iname);
    Exprs guards;
    for (const Expr& side : {loop.begin, loop.end}) {
      if (mentions_any(side, axis_names_)) {
        guards.push_back(side.same_node(loop.begin) ? side <= value : value < side);
      }
    }
    hull.independent = loop.independent;
    hull.body = guarded_alone(all_of(guards), std::move(loop.body));
    indices.fold(hull.body, {{loop.iname, value}});
    loop = std::move(hull);
  }

  [[nodiscard]] bool is_varying(const Expr& expr) const { return mentions_any(expr, varying_); }

  [[nodiscard]] bool is_cut(const Node& node) const {
    if (cut_ == Cut::barriers) {
      return any_of_nodes(node, is_barrier);
    }
    if (const auto* loop = as<For>(node)) {
      return std::ranges::none_of(std::array{loop->begin, loop->end}, [this](const Expr& bound) {
        return is_varying(bound) || reads_memory(bound);
      });
    }
    const auto* branch = as<If>(node);
    return branch != nullptr && std::ranges::any_of(branch->then_body, [this](const Node& inner) {
             return is_cut(inner);
           });
  }

  /// Whether it need run only once.
  [[nodiscard]] bool is_uniform(const Node& node) const {
    return !any_of_nodes(node, [this](const Node& inner) {
      const Symbol name = written_name(inner);
      const bool is_control = as<For>(inner) != nullptr || as<If>(inner) != nullptr;
      bool differs = varying_.contains(name) || (!is_control && !variables_.contains(name));
      lowered::for_each_expression(
          inner, [&](const Expr& expr) { differs = differs || is_varying(expr); });
      return differs;
    });
  }

  [[nodiscard]] bool is_guard(const Node& node) const {
    const auto* branch = as<If>(node);
    return cut_ == Cut::loops && branch != nullptr && is_varying(branch->condition);
  }

  /// Whether the first iteration meets the condition if any does.
  [[nodiscard]] bool holds_first(const Expr& condition) const {
    return is_stable(condition) &&
           std::ranges::all_of(conjuncts(condition), [this](const Expr& part) {
             const auto slack = context_.indices().slack(part);
             return !is_varying(part) ||
                    (slack && std::ranges::all_of(axes_, [&](const For& axis) {
                       return constant_stride(*slack, axis.iname).value_or(1) <= 0;
                     }));
           });
  }

  void find_varying(const Block& block) {
    for (const Node& node : block) {
      const bool cut = is_cut(node);
      if (cut ? is_guard(node) : !is_uniform(node)) {
        // What lives only under a guard that the first iteration meets can be computed there.
        const bool spares_inner = cut && holds_first(as<If>(node)->condition);
        NameSet spared;
        visit_nodes(node, [&](const Node& inner) {
          const Symbol name = written_name(inner);
          if (spares_inner && as<Declare>(inner) != nullptr) {
            spared.insert(name);
          } else if (variables_.contains(name) && !spared.contains(name)) {
            varying_.insert(name);
          }
        });
      }
      if (cut) {
        for_each_body(node, [this](const Block& body) { find_varying(body); });
      }
    }
  }

  /// The statements of the run that is being collected.
  struct Run {
    Block statements;
    NameSet used;
    NameSet written;
  };

  [[nodiscard]] static bool can_precede(const Node& node, const Run& run) {
    NameSet used;
    add_used_names(node, used);
    NameSet written;
    add_written_names(node, written);
    return std::ranges::none_of(used, [&](Symbol name) { return run.written.contains(name); }) &&
           std::ranges::none_of(written, [&](Symbol name) { return run.used.contains(name); });
  }

  Block cut_into_runs(Block block, const Exprs& guards) {
    Block result;
    Run run;
    const auto close_run = [&] {
      if (!run.statements.empty()) {
        result.push_back(make_run(guards, std::exchange(run, {}).statements));
      }
    };
    for (Node& node : block) {
      if (is_cut(node)) {
        close_run();
        append(result, cut_inside(std::move(node), guards));
      } else if (is_uniform(node)) {
        if (!can_precede(node, run)) {
          close_run();
        }
        result.push_back(std::move(node));
      } else {
        add_used_names(node, run.used);
        add_written_names(node, run.written);
        run.statements.push_back(std::move(node));
      }
    }
    close_run();
    return result;
  }

  Block cut_inside(Node node, Exprs guards) {
    if (is_barrier(node)) {
      return {};
    }
    if (!is_guard(node)) {
      for_each_body(node, [&](Block& body) { body = cut_into_runs(std::move(body), guards); });
      return block_of(std::move(node));
    }
    If& branch = *as<If>(node);
    const Exprs parts = conjuncts(branch.condition);
    const bool first = holds_first(branch.condition);
    std::ranges::copy_if(parts, std::back_inserter(guards),
                         [&](const Expr& part) { return !first || is_varying(part); });
    Block body = cut_into_runs(std::move(branch.then_body), guards);
    return first ? block_of(If{branch.condition, std::move(body)}) : body;
  }

  void count_users(Block& block) {
    for (Node& node : block) {
      if (as_run(node) != nullptr) {
        NameSet used;
        add_used_names(as<If>(node)->then_body[0], used);
        for (const Symbol name : used) {
          ++users_[name];
        }
        continue;
      }
      lowered::for_each_expression(node, [this](const Expr& expr) {
        for (const Symbol name : free_names(expr)) {
          ++users_[name];
        }
      });
      for_each_body(node, [this](Block& body) { count_users(body); });
    }
  }

  [[nodiscard]] Expr with_copies(const Expr& expr) const {
    return rewrite(expr, [this](const Expr& part) {
      if (!is_access(part) || !copied_.contains(part->name)) {
        return part;
      }
      const Expr first =
          part.is(Op::flat) ? index_literal(iterations_) * part.operand(0) : index_literal(0);
      return flat(part->name, context_.indices().simplify(first + iteration_), part->type);
    });
  }

  /// Moves the declarations that other runs need from `statements` to `outside`.
  void hoist_declarations(Block& statements, Block& outside) {
    Block kept;
    for (Node& node : statements) {
      const auto* declare = as<Declare>(node);
      if (declare == nullptr || users_[declare->storage.name] <= 1) {
        kept.push_back(std::move(node));
        continue;
      }
      Storage storage = declare->storage;
      storage.size = index_literal(iterations_ * (storage.size.null() ? 1 : storage.size->integer));
      copied_.insert(storage.name);
      if (!declare->value.null()) {
        kept.emplace_back(Assign{variable(storage.name, storage.type), declare->value});
      }
      outside.emplace_back(Declare{std::move(storage)});
    }
    statements = std::move(kept);
  }

  void finish(Block& block) {
    Block result;
    for (Node& node : block) {
      if (If* run = as_run(node)) {
        hoist_declarations(run->then_body, result);
        Block body = guarded(run->condition.is(Op::integer) ? Exprs{} : conjuncts(run->condition),
                             std::move(run->then_body));
        if (!copied_.empty()) {
          lowered::map_expressions(body, [this](const Expr& expr) { return with_copies(expr); });
        }
        append(result, nest(axes_, std::move(body)));
        continue;
      }
      map_own_expressions(node, [this](const Expr& expr) {
        return is_varying(expr)
                   ? context_.indices().fold(substitute(with_copies(expr), first_iteration_))
                   : expr;
      });
      for_each_body(node, [this](Block& body) { finish(body); });
      result.push_back(std::move(node));
    }
    block = std::move(result);
  }

  Context& context_;
  const std::vector<For>& axes_;
  Cut cut_;
  NameSet axis_names_;
  Substitution first_iteration_;
  Expr iteration_ = index_literal(0);
  std::int64_t iterations_ = 1;
  NameSet variables_;  ///< Declared in the body.
  NameSet varying_;    ///< The axes, and the variables that differ between their iterations.
  std::unordered_map<Symbol, int> users_;
  NameSet copied_;
};

}  // namespace

Block distribute(Context& context, const std::vector<For>& axes, Block body, Cut cut) {
  return Distributor(context, axes, cut).run(std::move(body));
}

Block nest(const std::vector<For>& heads, Block body) {
  for (For head : heads | std::views::reverse) {
    if (!body.empty()) {
      head.body = std::move(body);
      body = block_of(std::move(head));
    }
  }
  return body;
}

}  // namespace treadle::cpu
