#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "lower/cpu/nest.hpp"
#include "lower/cpu/passes.hpp"

namespace treadle::cpu {
namespace {

/// A tile whose text is longer keeps its guards, which cost little beside the rest.
constexpr std::int64_t largest_copied_tile = 300;
/// The copy with guards is unrolled only up to this size, or far less if no register gains by it.
constexpr std::int64_t largest_unrolled_remainder = 900;

/// What holds throughout most tiles of one loop.
class Assumptions {
 public:
  Assumptions(const Context& context, const Node& loop) : indices_(context.indices()) {
    visit_nodes(loop, [this](const Node& node) {
      const auto* inner = as<For>(node);
      (inner != nullptr && is_tile(*inner) ? tiles_ : changing_).insert(written_name(node));
      if (inner != nullptr && inner->tag.kind == TagKind::vector) {
        lanes_.insert(inner->iname);
      }
      if (inner != nullptr && inner->tag == Tag{TagKind::vector, partial_tile}) {
        is_too_far_out_ = true;
      }
    });
    if (!tiles_.empty() && !is_too_far_out_) {
      visit_parts(loop, [this](const Expr& part) { examine(part); });
      visit_parts(loop, [this](const Expr& part) { examine_check(part); });
      is_too_far_out_ =
          is_too_far_out_ || (!conditions_.empty() && any_of_nodes(loop, [this](const Node& node) {
            return is_bystander(node);
          }));
    }
  }

  /// Whether something could be assumed only for a part of the loop.
  [[nodiscard]] bool is_too_far_out() const { return is_too_far_out_; }
  [[nodiscard]] const Exprs& conditions() const { return conditions_; }

  [[nodiscard]] Expr apply(const Expr& expr) const {
    const auto found = replacements_.find(expr);
    return map_operands(found != replacements_.end() ? found->second : expr,
                        [this](const Expr& operand) { return apply(operand); });
  }

 private:
  /// Whether it is a loop that both copies would hold unchanged.
  [[nodiscard]] bool is_bystander(const Node& node) const {
    if (as<For>(node) == nullptr || is_tile(*as<For>(node))) {
      return false;
    }
    bool changes = false;
    visit_parts(node, [&](const Expr& part) { changes = changes || replacements_.contains(part); });
    return !changes;
  }

  void examine(const Expr& part) {
    // Arithmetic that is the same in all lanes is as cheap as the test that would remove it.
    const bool is_index =
        part->type == int64 && part->operands.size() == 2 && mentions_any(part, lanes_);
    if ((!is_index && !is_comparison(part->op)) || replacements_.contains(part) ||
        !mentions_any(part, tiles_) || reads_memory(part)) {
      return;
    }
    const Expr& a = part.operand(0);
    const Expr& b = part.operand(1);
    if (part.is(Op::equal) || part.is(Op::not_equal)) {
      if (const auto slack = indices_.slack(a < b);
          slack && assume(is_likely(*slack) ? *slack : *indices_.slack(b < a))) {
        replacements_.emplace(part, truth(part.is(Op::not_equal)));
      }
    } else if (is_comparison(part->op)) {
      if (const auto outcome = usual_outcome(part)) {
        replacements_.emplace(part, truth(*outcome));
      }
    } else if (part.is(Op::minimum) || part.is(Op::maximum)) {
      if (const auto outcome = usual_outcome(a <= b)) {
        replacements_.emplace(part, *outcome == part.is(Op::minimum) ? a : b);
      }
    } else if (part.is(Op::remainder) || part.is(Op::modulo) || part.is(Op::quotient) ||
               part.is(Op::floor_divide)) {
      examine_division(part);
    }
  }

  void examine_check(const Expr& check) {
    if (!check.is(Op::checked) || replacements_.contains(check) || reads_memory(check.operand(0))) {
      return;
    }
    const Expr index = indices_.fold(apply(check.operand(0)));
    const auto below = mentions_any(index, lanes_)
                           ? indices_.slack(cast(int64, index) < cast(int64, check.operand(1)))
                           : std::nullopt;
    if (below && assume(*below) && assume(indices_.expand(index))) {
      replacements_.emplace(check, cast(check->type, index));
    }
  }

  void examine_division(const Expr& division) {
    const Expr& dividend = division.operand(0);
    const Expr& divisor = division.operand(1);
    const auto lowest = indices_.bound(indices_.expand(dividend), tiles_, Indices::Side::lower);
    if (!lowest || mentions_any(divisor, tiles_) ||
        as_integer(divisor).value_or(shortest_period) < shortest_period) {
      return;
    }
    const Expr whole = floor_divide(index_of(*lowest), maximum(divisor, index_literal(1)));
    const Expr rest = dividend - whole * divisor;
    if (assume(indices_.expand(divisor - rest - index_literal(1))) &&
        assume(indices_.expand(divisor - index_literal(1)))) {
      replacements_.emplace(division,
                            division.is(Op::remainder) || division.is(Op::modulo) ? rest : whole);
    }
  }

  std::optional<bool> usual_outcome(const Expr& condition) {
    const auto slack = indices_.slack(condition);
    if (!slack) {
      return std::nullopt;
    }
    const bool holds = is_likely(*slack);
    return assume(holds ? *slack : difference({.constant = -1}, *slack)) ? std::optional(holds)
                                                                         : std::nullopt;
  }

  /// Whether `slack` is mostly not negative, taking sizes to be large.
  [[nodiscard]] bool is_likely(const Linear& slack) const {
    std::int64_t of_sizes = 0;
    for (const Linear::Term& term : slack.terms) {
      const bool is_size = any_node(term.atom, [this](const Expr& part) {
        return is_access(part) && !indices_.is_loop(part->name);
      });
      of_sizes += is_size ? term.coefficient : 0;
    }
    const Interval values = indices_.range(slack);
    return of_sizes != 0 ? of_sizes > 0 : values.lowest + values.highest >= 0;
  }

  /// Adds the condition that `slack` is not negative throughout the tile, unless it never is.
  bool assume(const Linear& slack) {
    const auto least = indices_.bound(slack, tiles_, Indices::Side::lower);
    if (!least) {
      return false;
    }
    const Expr condition = indices_.not_negative(*least);
    if (condition.is(Op::integer)) {
      return condition->integer != 0;
    }
    if (mentions_any(condition, changing_)) {
      is_too_far_out_ = true;
      return false;
    }
    if (std::ranges::find(conditions_, condition) == conditions_.end()) {
      conditions_.push_back(condition);
    }
    return true;
  }

  const Indices& indices_;
  NameSet tiles_;
  NameSet lanes_;
  NameSet changing_;
  bool is_too_far_out_ = false;
  Exprs conditions_;
  std::unordered_map<Expr, Expr> replacements_;
};

std::int64_t unrolled_size(const Node& node) {
  const auto* loop = as<For>(node);
  std::int64_t size = loop == nullptr && as<If>(node) == nullptr ? size_of(node) : 0;
  for_each_body(node, [&](const Block& body) {
    for (const Node& inner : body) {
      size += unrolled_size(inner);
    }
  });
  const bool unrolls = loop != nullptr && is_tile(*loop) && loop->tag.kind != TagKind::vector;
  return std::min<std::int64_t>(unrolls ? size * *trip_count(*loop) : size, std::int64_t{1} << 30);
}

void roll_up(Block& block) {
  map_nodes(block, [](Node&& node, Block& result) {
    if (auto* loop = as<For>(node); loop != nullptr && loop->tag.kind != TagKind::vector) {
      loop->tag = {};
    }
    result.push_back(std::move(node));
  });
}

/// Unrolls inside the lanes' guard the tiles that it does not name, so that they share one mask.
Block with_shared_masks(Context& context, For root) {
  Nest nest = take_apart(std::move(root));
  const Symbol lane = nest.heads.back().iname;
  const auto is_unrelated = [&](const For& head) {
    return is_tile(head) && head.iname != lane &&
           std::ranges::none_of(nest.guards, [&](const Expr& guard) {
             return mentions(guard, lane) && mentions(guard, head.iname);
           });
  };
  const bool is_masked =
      nest.heads.back().tag.kind == TagKind::vector &&
      std::ranges::any_of(nest.guards, [&](const Expr& guard) { return mentions(guard, lane); });
  for (std::size_t depth = nest.heads.size();
       is_masked && depth-- > 0 && is_tile(nest.heads[depth]);) {
    if (!is_unrelated(nest.heads[depth])) {
      continue;
    }
    For head = std::move(nest.heads[depth]);
    nest.heads.erase(nest.heads.begin() + static_cast<std::ptrdiff_t>(depth));
    const auto own = std::ranges::stable_partition(
        nest.guards, [&](const Expr& guard) { return !mentions(guard, head.iname); });
    head.body = guarded({own.begin(), own.end()}, std::move(nest.body));
    nest.guards.erase(own.begin(), own.end());
    nest.body = context.unrolled(head);
  }
  return put_together(context, std::move(nest));
}

void share_masks(Context& context, Block& block) {
  for (Node& node : Block(std::exchange(block, {}))) {
    if (is_innermost_nest(node)) {
      append(block, with_shared_masks(context, std::move(*as<For>(node))));
      continue;
    }
    for_each_body(node, [&](Block& body) { share_masks(context, body); });
    block.push_back(std::move(node));
  }
}

void separate(Context& context, Block& block) {
  Block result;
  bool ends_in_copies = false;
  for (Node& node : block) {
    const auto assumptions =
        as<For>(node) != nullptr ? std::optional(Assumptions(context, node)) : std::nullopt;
    const auto* loop = as<For>(node);
    if (!assumptions || assumptions->conditions().empty() || size_of(node) > largest_copied_tile ||
        (!is_tile(*loop) &&
         (assumptions->is_too_far_out() ||
          (loop->body.size() > 1 && unrolled_size(node) > largest_unrolled_remainder)))) {
      for_each_body(node, [&](Block& body) { separate(context, body); });
      result.push_back(std::move(node));
      ends_in_copies = false;
      continue;
    }
    bool has_registers = false;
    visit_parts(node, [&](const Expr& part) {
      has_registers = has_registers || (part.is(Op::flat) && context.is_private(part->name));
    });
    const bool is_large =
        unrolled_size(node) > largest_unrolled_remainder / (has_registers ? 1 : 75);
    Block partial = block_of(std::move(node));
    Block full = partial;
    lowered::map_expressions(full, [&](const Expr& expr) { return assumptions->apply(expr); });
    full = context.instantiate(std::move(full), {});
    if (is_large) {
      roll_up(partial);
    } else {
      share_masks(context, partial);
    }
    const Expr condition = all_of(assumptions->conditions());
    if (ends_in_copies && as<If>(result.back())->condition == condition &&
        !any_node(condition, [&](const Expr& part) {
          return is_access(part) && context.is_private(part->name) &&
                 !context.indices().is_loop(part->name);
        })) {
      append(as<If>(result.back())->then_body, std::move(full));
      append(as<If>(result.back())->else_body, std::move(partial));
    } else {
      ends_in_copies = true;
      result.emplace_back(If{condition, std::move(full), std::move(partial)});
    }
  }
  block = std::move(result);
}

}  // namespace

void separate_full_tiles(Context& context) { separate(context, context.body()); }

}  // namespace treadle::cpu
