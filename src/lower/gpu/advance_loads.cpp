#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "lower/gpu/passes.hpp"
#include "lower/gpu/runs.hpp"

namespace treadle::gpu {
namespace {

/// Of 4 bytes. Loads that repeat count each time, though they take one register.
constexpr std::int64_t most_words = 128;
/// The work on a nest is quadratic, and a larger one has too many loads to hold.
constexpr int most_nodes = 256;

/// Unrolled loops, with nothing inside but conditions, declarations and plain assignments.
bool is_unrolled_nest(const Node& node) {
  int nodes = 0;
  return as<For>(node) != nullptr && !any_of_nodes(node, [&](const Node& each) {
           if (++nodes > most_nodes) {
             return true;
           }
           if (const auto* loop = as<For>(each)) {
             return !cpu::is_tile(*loop) || as_integer(loop->begin) != 0 || loop->step != 1;
           }
           const auto* assignment = as<Assign>(each);
           return assignment != nullptr
                      ? assignment->asynchronous || !assignment->instruction.empty()
                      : as<If>(each) == nullptr && as<Declare>(each) == nullptr;
         });
}

/// Whether the device's code for it has a branch, such as the slow path of a quotient.
bool branches(const Expr& expr) {
  return expr.is(Op::checked) ||
         (expr->type.is_float() && (expr.is(Op::divide) || expr.is(Op::call)));
}

class UnrolledNest {
 public:
  UnrolledNest(Work& work, Node nest) : work_(work), body_(block_of(std::move(nest))) {
    cpu::add_written_names(body_[0], changing_);
    visit_nodes(body_[0], [&](const Node& node) {
      changing_.erase(as<For>(node) != nullptr ? as<For>(node)->iname : Symbol());
    });
    walk(body_);
  }
  UnrolledNest(const UnrolledNest&) = delete;
  UnrolledNest& operator=(const UnrolledNest&) = delete;
  ~UnrolledNest() = default;

  /// The condition under which no guard fails, if the iterations could then share loads.
  [[nodiscard]] std::optional<Expr> condition_for_sharing() const {
    const auto is_shared = [&](const Load& load) {
      const auto is_alike = [&](const Load& other) {
        return other.element->name == load.element->name && other.element != load.element;
      };
      const auto uses = [&](const For* loop) { return mentions(load.element, loop->iname); };
      const auto is_guarded = [&](const For* loop) {
        return mentions(all_of(load.guards), loop->iname);
      };
      return std::ranges::any_of(load.loops, is_guarded) &&
             (load.loops.size() > 1 || !std::ranges::all_of(load.loops, uses) ||
              std::ranges::any_of(loads_, is_alike));
    };
    return whole_ && std::ranges::any_of(loads_, is_shared) ? std::optional(all_of(*whole_))
                                                            : std::nullopt;
  }

  [[nodiscard]] Node without_guards() const {
    Block copy = body_;
    strip_guards(copy);
    return std::move(copy[0]);
  }

  Block unchanged() && { return std::move(body_); }

  Block with_loads_first() && {
    std::int64_t words = 0;
    for (const Load& load : loads_) {
      words += load.count() * std::max<std::int64_t>(load.element->type.bytes() / 4, 1);
    }
    Block result;
    if (keeps_loads_apart_ && words <= most_words) {
      for (const Load& load : loads_) {
        advance(load, result);
      }
    }
    append(result, std::move(body_));
    return result;
  }

 private:
  /// An element of global memory that some nodes read whatever the values are.
  struct Load {
    Expr element;
    std::vector<const For*> loops;
    Exprs guards;
    std::vector<Node*> readers{};

    [[nodiscard]] std::int64_t count() const {
      std::int64_t product = 1;
      for (const For* loop : loops) {
        product *= loop->end->integer;
      }
      return product;
    }
  };

  /// Whether it hangs on indices alone.
  [[nodiscard]] bool is_guard(const If& branch) const {
    return branch.else_body.empty() && !reads_memory(branch.condition) &&
           !mentions_any(branch.condition, changing_);
  }

  void walk(Block& block) {
    for (Node& node : block) {
      if (auto* loop = as<For>(node)) {
        loops_.push_back(loop);
        walk(loop->body);
        loops_.pop_back();
      } else if (auto* branch = as<If>(node); branch != nullptr && is_guard(*branch)) {
        const std::size_t outer = guards_.size();
        add_conditions(guards_, conjuncts(branch->condition));
        note_guard(branch->condition);
        walk(branch->then_body);
        guards_.resize(outer);
      } else {
        note_statement(node);
      }
    }
  }

  void note_guard(const Expr& condition) {
    std::optional<Exprs> at_ends = conjuncts(condition);
    for (const For* loop : loops_) {
      at_ends = at_ends ? throughout(work_, *loop, *at_ends) : std::nullopt;
    }
    keeps_loads_apart_ = true;
    if (whole_ && at_ends) {
      add_conditions(*whole_, *at_ends);
    } else {
      whole_.reset();
    }
  }

  void note_statement(Node& node) {
    if (const auto* branch = as<If>(node)) {
      keeps_loads_apart_ = true;
      note_reads(branch->condition, node);
    } else if (const auto* assignment = as<Assign>(node)) {
      keeps_loads_apart_ = keeps_loads_apart_ || assignment->atomic;
      if (!assignment->atomic || assignment->target.is(Op::flat)) {
        note_reads(assignment->value, node);
      }
    } else if (const Expr& value = as<Declare>(node)->value; !value.null()) {
      note_reads(value, node);
    }
    cpu::add_written_names(node, written_);
  }

  /// Whether no store that comes before the read can reach the element.
  [[nodiscard]] bool can_advance(const Expr& element) const {
    const auto is_atomic = [](const Assign& each) { return each.atomic; };
    const bool is_own = std::ranges::all_of(loops_, &For::independent) &&
                        !written_.contains(element->name) && !has_assignment(body_[0], is_atomic);
    const DType type = element->type;
    return !reads_memory(element.operand(0)) && !mentions_any(element.operand(0), changing_) &&
           !type.is_record() && !type.is_vector() && (is_own || !changing_.contains(element->name));
  }

  void note_reads(const Expr& expr, Node& reader) {
    keeps_loads_apart_ = keeps_loads_apart_ || branches(expr);
    if (work_.is_global(expr) && can_advance(expr)) {
      add_load(expr, reader);
      return;
    }
    const bool is_lazy = expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
    const std::size_t count = expr.is(Op::intrinsic) ? 0 : is_lazy ? 1 : expr->operands.size();
    for (std::size_t k = 0; k < count; ++k) {
      note_reads(expr.operand(k), reader);
    }
  }

  void add_load(const Expr& element, Node& reader) {
    // The compiler cannot tell a later iteration's element from those that were just written.
    keeps_loads_apart_ = keeps_loads_apart_ || changing_.contains(element->name);
    Load load{element, loops_, guards_};
    std::erase_if(load.loops, [&](const For* loop) {
      return !mentions(element, loop->iname) && !mentions(all_of(guards_), loop->iname);
    });
    const auto known = std::ranges::find_if(loads_, [&](const Load& other) {
      return other.element == element && other.loops == load.loops && other.guards == guards_;
    });
    (known != loads_.end() ? *known : loads_.emplace_back(std::move(load)))
        .readers.push_back(&reader);
  }

  void advance(const Load& load, Block& result) {
    const DType type = load.element->type;
    const Symbol name = work_.fresh("ahead", type)->name;
    Expr place = work_.index(0);
    for (const For* loop : load.loops) {
      const Expr counter = variable(loop->iname, work_.index_type());
      place =
          loop == load.loops.front() ? counter : work_.index(loop->end->integer) * place + counter;
    }
    const Expr held = flat(name, place, type);
    Block fill = block_of(Assign{
        held, load.guards.empty() ? load.element
                                  : select(all_of(load.guards), load.element, zero_of(type))});
    for (auto loop = load.loops.rbegin(); loop != load.loops.rend(); ++loop) {
      fill = block_of(work_.unrolled(variable((*loop)->iname, work_.index_type()),
                                     (*loop)->end->integer, std::move(fill)));
    }
    result.emplace_back(Declare{{.name = name, .type = type, .size = work_.index(load.count())}});
    append(result, std::move(fill));
    for (Node* reader : load.readers) {
      const auto replace = [&](const Expr& expr) { return replaced(expr, load.element, held); };
      if (auto* assignment = as<Assign>(*reader)) {
        assignment->value = replace(assignment->value);
        // An atomic update is known by the target in its value, so their subscripts must agree.
        if (assignment->target.is(Op::flat)) {
          assignment->target = map_operands(assignment->target, replace);
        }
      } else {
        cpu::map_own_expressions(*reader, replace);
      }
    }
  }

  /// But for the places that an intrinsic names.
  static Expr replaced(const Expr& expr, const Expr& element, const Expr& held) {
    if (expr == element || expr.is(Op::intrinsic)) {
      return expr == element ? held : expr;
    }
    return map_operands(expr, [&](const Expr& part) { return replaced(part, element, held); });
  }

  void strip_guards(Block& block) const {
    for (Node& node : block) {
      auto* branch = as<If>(node);
      if (branch != nullptr && is_guard(*branch)) {
        branch->condition = truth(true);
      } else if (branch != nullptr) {
        continue;
      }
      for_each_body(node, [&](Block& body) { strip_guards(body); });
    }
    if (const If* only = block.size() == 1 ? as<If>(block[0]) : nullptr;
        only != nullptr && only->condition == truth(true) && only->else_body.empty()) {
      block = Block(only->then_body);
    }
  }

  Work& work_;
  Block body_;
  NameSet changing_;  ///< What the nest writes, but for the counters of its loops.
  NameSet written_;   ///< By the nodes before the present one.
  std::vector<const For*> loops_;
  Exprs guards_;
  std::vector<Load> loads_;
  std::optional<Exprs> whole_ = Exprs{};  ///< What makes every guard hold in every iteration.
  bool keeps_loads_apart_ = false;
};

void advance_in(Work& work, Block& block) {
  Block result;
  for (Node& node : block) {
    if (!is_unrolled_nest(node)) {
      for_each_body(node, [&](Block& body) { advance_in(work, body); });
      result.push_back(std::move(node));
      continue;
    }
    UnrolledNest nest(work, std::move(node));
    if (const std::optional<Expr> is_whole = nest.condition_for_sharing()) {
      Block whole = UnrolledNest(work, nest.without_guards()).with_loads_first();
      // The rare version stays as it is, so that it takes no more registers than the usual one.
      result.emplace_back(If{*is_whole, std::move(whole), std::move(nest).unchanged()});
    } else {
      append(result, std::move(nest).with_loads_first());
    }
  }
  block = std::move(result);
}

}  // namespace

void advance_loads(Work& work) { advance_in(work, work.body()); }

}  // namespace treadle::gpu
