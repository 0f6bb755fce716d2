#include <algorithm>
#include <numeric>
#include <optional>
#include <ranges>
#include <utility>

#include "lower/gpu/bulk_copies.hpp"
#include "lower/gpu/passes.hpp"
#include "lower/gpu/runs.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::gpu {
namespace {

using Dimension = Fill::Dimension;

/// Adds the fills that the block consists of. False if it holds anything else.
bool find_fills(const Work& work, const Block& block, const Fill& outer, std::vector<Fill>& fills) {
  return std::ranges::all_of(block, [&](const Node& node) {
    Fill fill = outer;
    if (const auto* loop = as<For>(node)) {
      fill.dimensions.push_back({loop->iname, trip_count(*loop).value_or(0)});
      return loop->independent && loop->body.size() == 1 && as_integer(loop->begin) == 0 &&
             loop->step == 1 && fill.dimensions.back().length > 0 &&
             find_fills(work, loop->body, fill, fills);
    }
    if (const auto* branch = as<If>(node)) {
      add_conditions(fill.guards, conjuncts(branch->condition));
      return branch->else_body.empty() && find_fills(work, branch->then_body, fill, fills);
    }
    const auto* assignment = as<Assign>(node);
    if (assignment == nullptr || !assignment->asynchronous) {
      return false;
    }
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const auto removed = std::erase(fill.guards, equal(work.local_id(axis), work.index(0)));
      if (removed == 0 && work.launch().group_size[axis] > 1) {
        return false;
      }
    }
    fill.assignment = *assignment;
    fills.push_back(std::move(fill));
    return true;
  });
}

bool is_barrier(const Node& node) { return as<Barrier>(node) != nullptr; }

class Sharer {
 public:
  explicit Sharer(Work& work) : work_(work) {
    lowered::visit(work.body(), [&](const Node& node) {
      if (const auto* declared = as<Declare>(node)) {
        private_names_.insert(declared->storage.name);
      }
    });
  }

  /// Gives the conditions that the wide copies need.
  std::optional<Exprs> share(Block& body, bool is_wide) {
    is_wide_ = is_wide;
    conditions_.reset();
    share_in(body, nullptr);
    return conditions_;
  }

 private:
  [[nodiscard]] bool is_shareable(const Fill& fill) const {
    const auto is_own = [&](const Expr& expr) {
      return uses_local_id(expr) || mentions_any(expr, private_names_);
    };
    return !is_own(fill.assignment.target) && !is_own(fill.assignment.value) &&
           std::ranges::none_of(fill.guards, is_own);
  }

  /// The fills that each node consists of, if all work items can share them.
  [[nodiscard]] std::vector<std::vector<Fill>> fills_in(const Block& block) const {
    // All work items reach a block that has a barrier, so it can have more.
    const bool is_reached_by_all = std::ranges::any_of(block, is_barrier);
    std::vector<std::vector<Fill>> all;
    for (const Node& node : block) {
      std::vector<Fill>& fills = all.emplace_back();
      if (!is_reached_by_all || !has_assignment(node, is_asynchronous) ||
          !find_fills(work_, {node}, {}, fills) ||
          !std::ranges::all_of(fills, [&](auto& fill) { return is_shareable(fill); })) {
        fills.clear();
      }
    }
    return all;
  }

  void require(const Exprs& conditions) {
    conditions_ = conditions_.value_or(Exprs{});
    add_conditions(*conditions_, conditions);
  }

  [[nodiscard]] std::optional<Block> in_bulk(const std::vector<std::vector<Fill>>& by_node) {
    std::vector<Fill> fills;
    std::ranges::copy(by_node | std::views::join, std::back_inserter(fills));
    auto bulk = as_bulk_copies(work_, fills);
    if (!bulk || (!is_wide_ && !bulk->conditions.empty())) {
      return {};
    }
    require(bulk->conditions);
    return std::move(bulk->copies);
  }

  void share_in(Block& block, const Node* owner) {
    std::vector<std::vector<Fill>> fills = fills_in(block);
    std::optional<Block> bulk =
        owner != nullptr && as<For>(*owner) != nullptr ? in_bulk(fills) : std::nullopt;
    Block result;
    bool follows_fill = false;
    for (std::size_t k = 0; k < block.size(); ++k) {
      Node& node = block[k];
      const bool is_fill = !fills[k].empty();
      if (is_fill != follows_fill && !is_barrier(node) &&
          (result.empty() || !is_barrier(result.back()))) {
        result.emplace_back(Barrier{});
      }
      follows_fill = is_fill;
      if (!is_fill) {
        for_each_body(node, [&](Block& body) { share_in(body, &node); });
        result.push_back(std::move(node));
      } else if (bulk) {
        append(result, std::exchange(*bulk, {}));
      } else {
        for (Fill& fill : fills[k]) {
          if (is_wide_ && !fill.dimensions.empty()) {
            widen(fill);
          }
          append(result, spread(std::move(fill)));
        }
      }
    }
    if (follows_fill) {
      result.emplace_back(Barrier{});
    }
    block = std::move(result);
  }

  /// Makes a copy of elements, with zeros outside its source, a copy of vectors.
  void widen(Fill& fill) {
    Assign& copy = fill.assignment;
    const bool pads = is_padded(copy.value);
    const Expr source = pads ? copy.value.operand(1) : copy.value;
    Dimension& inner = fill.dimensions.back();
    const Run run{work_, inner.iname, std::gcd(inner.length, widest_bytes / source->type.bytes())};
    if (!work_.is_global(source) || !copy.target.is(Op::flat) || run.length < 2) {
      return;
    }
    Exprs conditions;
    for (const auto& answer : {run.is_aligned_vector(source), run.is_aligned_vector(copy.target),
                               run.is_all_or_nothing(all_of(fill.guards)),
                               pads ? run.is_all_or_nothing(copy.value.operand(0)) : Exprs{}}) {
      if (!answer) {
        return;
      }
      add_conditions(conditions, *answer);
    }
    require(conditions);

    const DType type = source->type.with_lanes(static_cast<int>(run.length));
    const Expr vector = intrinsic(Intrinsic::wide, {source}, type);
    copy.value = pads ? select(copy.value.operand(0), vector, zero_of(type)) : vector;
    Storage& array = *work_.local_array(copy.target->name);
    array.alignment = std::max(array.alignment, widest_bytes);
    copy.target = intrinsic(Intrinsic::wide, {copy.target}, type);
    inner = {inner.iname, inner.length / run.length, run.length};
  }

  /// Neighbouring work items take neighbouring iterations.
  Block spread(Fill fill) {
    Block body = guarded(fill.guards, block_of(std::move(fill.assignment)));
    std::int64_t items = 1;
    std::int64_t total = 1;
    for (const Dimension& dimension : fill.dimensions) {
      total *= dimension.length;
    }
    if (total % work_.group_size() != 0 && work_.group_size() % total != 0) {
      return spread_unevenly(fill.dimensions, total, std::move(body));
    }
    for (auto dimension = fill.dimensions.rbegin(); dimension != fill.dimensions.rend();
         ++dimension) {
      std::int64_t along = std::gcd(dimension->length, work_.group_size() / items);
      // With one warp along a row, a work item's elements in that row share one address.
      if (items == 1 && along % warp_size == 0 &&
          total / dimension->length * warp_size % work_.group_size() == 0) {
        along = warp_size;
      }
      Expr value = work_.item_digit(items, along);
      items *= along;
      if (along < dimension->length) {
        const Expr round = work_.fresh_index("round");
        value = value + work_.index(along) * round;
        body = block_of(work_.unrolled(round, dimension->length / along, std::move(body)));
      }
      substitute(body, {{dimension->iname, work_.index(dimension->step) * value}});
    }
    return items < work_.group_size()
               ? guarded({work_.item() < work_.index(items)}, std::move(body))
               : body;
  }

  Block spread_unevenly(const std::vector<Dimension>& dimensions, std::int64_t total, Block body) {
    const Expr round = work_.fresh_index("round");
    const Expr number = work_.item() + work_.index(work_.group_size()) * round;
    std::int64_t unit = total;
    for (const Dimension& dimension : dimensions) {
      unit /= dimension.length;
      const Expr digit = binary(Op::remainder, binary(Op::quotient, number, work_.index(unit)),
                                work_.index(dimension.length));
      substitute(body, {{dimension.iname, work_.index(dimension.step) * digit}});
    }
    // A branch around each round would have it wait for the loads of the one before.
    const std::int64_t whole = total / work_.group_size();
    Block last = guarded({number < work_.index(total)}, body);
    substitute(last, {{round->name, work_.index(whole)}});
    last.insert(last.begin(), work_.unrolled(round, whole, std::move(body)));
    return last;
  }

  Work& work_;
  NameSet private_names_;
  bool is_wide_ = false;
  std::optional<Exprs> conditions_;
};

}  // namespace

void share_fills(Work& work) {
  Sharer sharer(work);
  Block narrow = work.body();
  const std::optional<Exprs> conditions = sharer.share(work.body(), true);
  if (conditions && !conditions->empty()) {
    sharer.share(narrow, false);
    work.body() = block_of(If{all_of(*conditions), std::move(work.body()), std::move(narrow)});
  }
}

}  // namespace treadle::gpu
