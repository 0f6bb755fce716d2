#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "lower/cpu/distribute.hpp"
#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/nest.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/plan.hpp"

namespace treadle::cpu {
namespace {

/// A loop of this many vectors or fewer is unrolled.
constexpr std::int64_t most_unrolled_vectors = 4;
constexpr std::int64_t most_unrolled_trips = 4;
constexpr std::int64_t largest_unrolled_body = 60;
/// A larger body has one copy, with masks, for whole vectors and the last.
constexpr std::int64_t largest_copied_body = 200;

/// An innermost nest on its way to vectors.
class Vectorizer {
 public:
  Vectorizer(Context& context, For root)
      : context_(context),
        indices_(context.indices()),
        nest_(take_apart(std::move(root))),
        size_(size_of(nest_.body)) {}

  Block run() {
    visit_parts(nest_.body, [this](const Expr& part) {
      if (part.is(Op::flat)) {
        subscripts_.push_back(indices_.expand(part.operand(0)));
      }
    });
    order_work_items();
    while (merge_some()) {
    }
    for (std::size_t depth = nest_.heads.size(); depth-- > 0;) {
      tighten(depth);
    }
    const Plan plan = choose();
    for (For& head : nest_.heads) {
      is_partial_ = is_partial_ || head.tag == Tag{TagKind::vector, partial_tile};
      head.tag = head.tag.kind == TagKind::vector ? Tag{TagKind::ilp} : head.tag;
    }
    if (plan.fast) {
      return vectorize(plan);
    }
    unroll_short_heads(2 * most_unrolled_trips);
    return put_together(context_, std::move(nest_));
  }

 private:
  [[nodiscard]] std::size_t depth_of(Symbol iname) const {
    return static_cast<std::size_t>(std::ranges::find(nest_.heads, iname, &For::iname) -
                                    nest_.heads.begin());
  }

  For remove(std::size_t depth) {
    For head = std::move(nest_.heads[depth]);
    nest_.heads.erase(nest_.heads.begin() + static_cast<std::ptrdiff_t>(depth));
    return head;
  }

  /// Work items come in no order of the user's, so their loops follow memory.
  void order_work_items() {
    const auto first = std::ranges::find(nest_.heads, TagKind::local,
                                         [](const For& head) { return head.tag.kind; });
    const auto reach = [this](const For& head) {
      double total = 0;
      for (const Linear& index : subscripts_) {
        const Linear stride = stride_along(index, head.iname).value_or(Linear{});
        total += static_cast<double>(std::abs(stride.constant));
        for (const Linear::Term& term : stride.terms) {
          total += static_cast<double>(std::abs(term.coefficient)) *
                   std::pow(300.0, static_cast<double>(factors_of(term.atom).size()));
        }
      }
      return total;
    };
    std::ranges::stable_sort(first, nest_.heads.end(), std::greater{}, reach);
  }

  /// A loop over `fast + length * slow`, to stand where `slow` does.
  For joined(const For& fast, const For& slow) {
    const Expr length = indices_.simplify(fast.end - fast.begin);
    For head = context_.new_loop(slow.iname, length * slow.begin, length * slow.end);
    head.tag =
        is_tile(slow) && is_tile(fast) && fast.tag.kind == TagKind::vector ? fast.tag : slow.tag;
    head.tag = is_tile(slow) && !is_tile(fast) ? fast.tag : head.tag;
    return head;
  }

  /// Makes one loop of two that occur only as `fast + length * slow`.
  bool merge(std::size_t fast_depth, std::size_t slow_depth) {
    const For& fast = nest_.heads[fast_depth];
    const For& slow = nest_.heads[slow_depth];
    const auto length = trip_count(fast);
    const auto is_dense = [&](const Linear& index) {
      const auto along = stride_along(index, fast.iname);
      auto across = stride_along(index, slow.iname);
      return along && across && across->add(*along, -*length).terms.empty() &&
             across->constant == 0;
    };
    // A loop that says how it is to be unrolled keeps its vectors where they are.
    const bool is_kept = fast.tag.kind == TagKind::vector && slow.tag.kind == TagKind::unroll_hint;
    if (is_kept || !length || as_integer(fast.begin) != 0 ||
        !std::ranges::all_of(subscripts_, is_dense)) {
      return false;
    }
    For head = joined(fast, slow);
    Nest merged = nest_;
    const Expr value = index_variable(head.iname) - fast.end * index_variable(slow.iname);
    substitute(context_, merged, {{fast.iname, value}});
    NameSet used;
    for (const Node& node : guarded(merged.guards, merged.body)) {
      add_used_names(node, used);
    }
    if (used.contains(slow.iname)) {
      return false;
    }
    for (Linear& index : subscripts_) {
      index = indices_.expand(substitute(index_of(index), fast.iname, value));
    }
    nest_ = std::move(merged);
    nest_.heads[slow_depth] = std::move(head);
    remove(fast_depth);
    return true;
  }

  bool merge_some() {
    for (std::size_t slow = nest_.heads.size(); slow-- > 0;) {
      for (std::size_t fast = 0; fast < nest_.heads.size(); ++fast) {
        // The loops between the two would change places with `fast`, which only a tile ignores.
        const auto between =
            std::span(nest_.heads)
                .subspan(std::min(fast, slow) + 1,
                         std::max(fast, slow) - std::min(fast, slow) - (fast != slow ? 1 : 0));
        const auto is_free = [](const For& head) {
          return is_tile(head) || head.tag.kind == TagKind::local;
        };
        const bool keeps_order =
            between.empty() || std::ranges::all_of(between, is_free) || is_free(nest_.heads[fast]);
        if (fast != slow && keeps_order && merge(fast, slow)) {
          return true;
        }
      }
    }
    return false;
  }

  /// Shortens a literal loop by the guards that name nothing else.
  void tighten(std::size_t depth) {
    For head = nest_.heads[depth];
    if (!trip_count(head)) {
      return;
    }
    Exprs own;
    std::ranges::copy_if(nest_.guards, std::back_inserter(own), [&](const Expr& guard) {
      return free_names(guard) == Symbols{head.iname};
    });
    absorb_guards(context_, head, own, {});
    const auto trips = trip_count(head);
    if (!trips || trips == 0 || trips == trip_count(nest_.heads[depth])) {
      return;
    }
    For shorter = context_.new_loop(head.iname, index_literal(0), index_literal(*trips));
    shorter.tag = head.tag;
    std::erase_if(nest_.guards,
                  [&](const Expr& guard) { return free_names(guard) == Symbols{head.iname}; });
    nest_.guards.insert(nest_.guards.end(), own.begin(), own.end());
    substitute(context_, nest_, {{head.iname, head.begin + index_variable(shorter.iname)}});
    if (trips == 1) {
      remove(depth);
    } else {
      nest_.heads[depth] = std::move(shorter);
    }
  }

  Plan choose() {
    if (nest_.heads.empty() || nest_.body.empty()) {
      return {};
    }
    Block tree = nest(nest_.heads, std::move(nest_.body));
    const std::vector<Leaf> leaves = survey(context_, *as<For>(tree[0]));
    Plan plan = leaves.empty()
                    ? Plan{}
                    : best_plan(context_, leaves[0], innermost_freedoms(leaves[0]), Layouts::fixed);
    for (std::size_t depth = 0; depth < nest_.heads.size(); ++depth) {
      tree = Block(std::move(as<For>(tree[0])->body));
    }
    nest_.body = std::move(tree);
    return plan;
  }

  void unroll_short_heads(std::int64_t most_trips) {
    std::int64_t size = size_;
    for (For& other : nest_.heads | std::views::reverse) {
      const auto trips = trip_count(other);
      if (!is_tile(other) &&
          (!trips || *trips > most_trips || size * *trips > largest_unrolled_body)) {
        break;
      }
      other.tag = is_tile(other) ? other.tag : Tag{TagKind::unroll};
      size *= *trips;
    }
  }

  /// Takes the loop that supplies the lanes out of the nest, and leaves the tiles last.
  For take_lane_loop(const Plan& plan) {
    Symbol fast = nest_.heads[*plan.fast].iname;
    if (plan.slow) {
      const For& inner = nest_.heads[*plan.fast];
      For head = joined(inner, nest_.heads[*plan.slow]);
      const Expr length = indices_.simplify(inner.end - inner.begin);
      const Expr both = index_variable(head.iname);
      substitute(context_, nest_,
                 {{inner.iname, inner.begin + both % length},
                  {nest_.heads[*plan.slow].iname, floor_divide(both, length)}});
      fast = head.iname;
      nest_.heads[*plan.slow] = std::move(head);
      remove(*plan.fast);
    } else if (plan.across && !is_tile(nest_.heads[*plan.across])) {
      nest_.heads.push_back(strip_mine(context_, nest_, *plan.across, plan.sizes[*plan.across]));
    }
    For head = remove(depth_of(fast));
    unroll_short_heads(most_unrolled_trips);
    return head;
  }

  /// The nest with `head` running over `begin + lanes * chunk + lane`. The chunks go outside the
  /// tiles unless they are one themselves.
  [[nodiscard]] Nest in_vectors(Nest nest, const For& head, For chunks, const Expr& begin,
                                int lanes, bool is_partial) const {
    For lane =
        context_.new_loop(head.iname, index_literal(0), index_literal(lanes), TagKind::vector);
    lane.tag.axis = is_partial ? partial_tile : 0;
    substitute(context_, nest, {{head.iname, begin + index_variable(lane.iname)}});
    if (trip_count(chunks) != 1) {
      nest.heads.insert(is_tile(chunks) ? nest.heads.end() : nest.heads.begin(), std::move(chunks));
    }
    nest.heads.push_back(std::move(lane));
    return nest;
  }

  /// The iterations before the first at which a streaming store is aligned.
  [[nodiscard]] Expr iterations_to_alignment(const For& head, const Nest& inner, int lanes) const {
    Expr result;
    Substitution first{{head.iname, head.begin}};
    for (const For& tile : inner.heads) {
      first.emplace(tile.iname, tile.begin);
    }
    NameSet written;
    for (const Node& node : inner.body) {
      add_written_names(node, written);
    }
    lowered::visit(inner.body, [&](const Node& node) {
      const auto* assign = as<Assign>(node);
      if (assign == nullptr || !assign->streaming || !assign->target.is(Op::flat) ||
          !result.null()) {
        return;
      }
      const Expr& index = assign->target.operand(0);
      if (constant_stride(indices_.expand(index), head.iname) == 1 && !reads_memory(index) &&
          !mentions_any(index, written)) {
        const Expr element = indices_.fold(substitute(assign->target, first));
        const Expr past = intrinsic(Intrinsic::misalignment,
                                    {element, index_literal(lanes * element->type.bytes())}, int64);
        result = binary(Op::bit_and, -past, index_literal(lanes - 1));
      }
    });
    return result;
  }

  Block vectorize(const Plan& plan) {
    For head = take_lane_loop(plan);
    const auto first_tile =
        std::ranges::find_if_not(nest_.heads | std::views::reverse, is_tile).base();
    Nest inner{{first_tile, nest_.heads.end()}, {}, std::move(nest_.body)};
    nest_.heads.erase(first_tile, nest_.heads.end());
    NameSet tiles;
    for (const For& tile : inner.heads) {
      tiles.insert(tile.iname);
    }
    const auto own = std::ranges::stable_partition(nest_.guards, [&](const Expr& guard) {
      return !mentions(guard, head.iname) && !mentions_any(guard, tiles);
    });
    inner.guards.assign(own.begin(), own.end());
    nest_.guards.erase(own.begin(), own.end());

    const auto length = trip_count(head);
    const bool is_short =
        length && *length <= most_unrolled_vectors * plan.lanes && size_ <= largest_unrolled_body;
    if (is_tile(head) || is_short) {
      nest_.body = in_one_loop(std::move(inner), head, plan.lanes, TagKind::ilp);
    } else {
      absorb_guards(context_, head, inner.guards, tiles);
      nest_.body = size_ > largest_copied_body
                       ? in_one_loop(std::move(inner), head, plan.lanes, TagKind::none)
                       : with_remainder(std::move(inner), head, plan.lanes);
    }
    return put_together(context_, std::move(nest_));
  }

  Block in_one_loop(Nest inner, const For& head, int lanes, TagKind tag) {
    const Expr width = index_literal(lanes);
    For chunks = context_.new_loop(
        head.iname, index_literal(0),
        floor_divide(head.end - head.begin + width - index_literal(1), width), tag);
    if (trip_count(head).value_or(1) % lanes != 0) {
      inner.guards.push_back(index_variable(head.iname) < head.end);
    }
    const Expr begin = head.begin + width * index_variable(chunks.iname);
    return put_together(
        context_, in_vectors(std::move(inner), head, std::move(chunks), begin, lanes, is_partial_));
  }

  /// Whether it reads neighbours along `head`, so that successive vectors can share their loads.
  [[nodiscard]] bool has_window(const For& head, int lanes) const {
    const auto is_shifted = [&](const Linear& a, const Linear& b) {
      const Linear gap = difference(a, b);
      return gap.terms.empty() && gap.constant > 0 && gap.constant < lanes;
    };
    return context_.target().instruction_set == InstructionSet::avx512 &&
           std::ranges::any_of(subscripts_, [&](const Linear& a) {
             return constant_stride(a, head.iname) == 1 &&
                    std::ranges::any_of(subscripts_, std::bind_front(is_shifted, a));
           });
  }

  Block with_remainder(Nest inner, const For& head, int lanes) {
    Block result;
    const auto bind = [&](const Expr& value) {
      Expr simple = indices_.simplify(value);
      if (simple->operands.empty()) {
        return simple;
      }
      result.emplace_back(declare_value(context_.fresh(head.iname), std::move(simple)));
      return index_variable(written_name(result.back()));
    };
    const Expr zero = index_literal(0);
    const Expr width = index_literal(lanes);
    const Expr end = bind(head.end);
    const Expr lead = iterations_to_alignment(head, inner, lanes);
    const Expr begin = lead.null() ? head.begin : bind(head.begin + lead);
    const Expr count = bind(binary(Op::quotient, maximum(zero, end - begin), width));
    Expr done = zero;
    if (inner.heads.empty() && size_ <= largest_copied_body / 2 && has_window(head, lanes)) {
      const Expr together = index_literal(most_unrolled_vectors);
      For turns = context_.new_loop(head.iname, zero, bind(binary(Op::quotient, count, together)));
      Nest several = inner;
      several.heads.push_back(context_.new_loop(head.iname, zero, together, TagKind::ilp));
      done = together * turns.end;
      const Expr first = begin + width * (together * index_variable(turns.iname) +
                                          index_variable(several.heads[0].iname));
      Block bulk = put_together(
          context_, in_vectors(std::move(several), head, std::move(turns), first, lanes, false));
      append(result, context_.instantiate(std::move(bulk), {}));
    }
    For chunks = context_.new_loop(head.iname, done, count);
    Expr start = begin + width * index_variable(chunks.iname);
    append(result,
           put_together(context_, in_vectors(inner, head, std::move(chunks), start, lanes, false)));

    // One copy with masks serves the incomplete vectors at both ends.
    For ends = context_.new_loop(head.iname, zero, index_literal(lead.null() ? 1 : 2));
    start = begin + width * count - width * (count + index_literal(1)) * index_variable(ends.iname);
    if (const auto rest = as_integer(indices_.simplify(end - start)); rest && *rest <= 0) {
      return result;
    }
    inner.guards.push_back(index_variable(head.iname) < end);
    if (!lead.null()) {
      inner.guards.push_back(head.begin <= index_variable(head.iname));
    }
    Block rest = put_together(
        context_, in_vectors(std::move(inner), head, std::move(ends), start, lanes, true));
    append(result, context_.instantiate(std::move(rest), {}));
    return result;
  }

  Context& context_;
  const Indices& indices_;
  Nest nest_;
  std::int64_t size_;
  std::vector<Linear> subscripts_;
  bool is_partial_ = false;
};

void assign_lanes(Context& context, Block& block) {
  Block result;
  for (Node& node : block) {
    auto* loop = as<For>(node);
    if (is_innermost_nest(node)) {
      append(result, Vectorizer(context, std::move(*loop)).run());
      continue;
    }
    if (loop != nullptr && loop->tag.kind == TagKind::vector) {
      loop->tag = {TagKind::ilp};
    }
    for_each_body(node, [&](Block& body) { assign_lanes(context, body); });
    result.push_back(std::move(node));
  }
  block = std::move(result);
}

}  // namespace

void assign_lanes(Context& context) { assign_lanes(context, context.body()); }

}  // namespace treadle::cpu
