#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "lower/cpu/distribute.hpp"
#include "lower/cpu/nest.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/plan.hpp"
#include "lower/cpu/reductions.hpp"

namespace treadle::cpu {
namespace {

/// A tile must save this share of the nest's time.
constexpr double least_gain = 0.1;
constexpr std::size_t leaves_tried = 3;
/// In operations, were the whole tile unrolled.
constexpr std::int64_t largest_tiled_body = 2500;

class Tiler {
 public:
  explicit Tiler(Context& context) : context_(context) {}

  void run(Block& block) {
    Block result;
    for (Node& node : block) {
      if (const auto* declare = as<Declare>(node)) {
        declarations_.insert_or_assign(declare->storage.name, declare->storage);
      }
      if (auto* loop = as<For>(node)) {
        append(result,
               loop->independent ? tile_nest(std::move(*loop)) : tile_reduction(std::move(*loop)));
        continue;
      }
      for_each_body(node, [this](Block& body) { run(body); });
      result.push_back(std::move(node));
    }
    block = std::move(result);
  }

 private:
  /// What can be done with the loops of a leaf once the first `outer` of them are settled.
  std::vector<Freedom> inner_freedoms(const Leaf& leaf, std::size_t outer) {
    std::vector<Freedom> freedoms(outer, Freedom::none);
    for (std::size_t depth = outer; depth < leaf.loops.size(); ++depth) {
      const For& loop = *leaf.loops[depth];
      if (!loop.independent) {
        const bool reduces = !accumulators_of(context_, loop, declarations_).empty();
        freedoms.push_back(reduces ? Freedom::reduction : Freedom::none);
      } else if (is_tile(loop)) {
        freedoms.push_back(Freedom::whole);
      } else {
        freedoms.push_back(has_loop(nest_loops(loop).back()->body) ? Freedom::tile
                                                                   : Freedom::lanes);
      }
    }
    return freedoms;
  }

  /// The size of the tile along each of the first `depth` loops of `root`.
  std::vector<std::int64_t> choose_sizes(const For& root, std::size_t depth) {
    lowered::visit(root.body, [this](const Node& node) {
      if (const auto* declare = as<Declare>(node)) {
        declarations_.insert_or_assign(declare->storage.name, declare->storage);
      }
    });
    const std::vector<Leaf> leaves = survey(context_, root);
    std::vector<std::pair<double, const Leaf*>> times;
    double total = 0;
    for (const Leaf& leaf : leaves) {
      if (leaf.loops.size() >= depth) {
        times.emplace_back(
            leaf.executions *
                best_plan(context_, leaf, inner_freedoms(leaf, depth), Layouts::open).cycles,
            &leaf);
        total += times.back().first;
      }
    }
    std::ranges::stable_sort(times, std::greater{}, [](const auto& entry) { return entry.first; });
    for (const auto& [time, leaf] : times | std::views::take(leaves_tried)) {
      std::vector<Freedom> freedoms = inner_freedoms(*leaf, depth);
      for (std::size_t k = 0; k < depth; ++k) {
        // A tile stays whole around a loop whose bounds differ within it, and then gains nothing.
        const auto diverges = [k](const Leaf& any) { return (any.divergent >> k & 1) != 0; };
        freedoms[k] = is_planned(*leaf->loops[k])             ? Freedom::whole
                      : std::ranges::any_of(leaves, diverges) ? Freedom::none
                                                              : Freedom::tile;
      }
      Plan plan = best_plan(context_, *leaf, freedoms, Layouts::open);
      if (time - leaf->executions * plan.cycles > least_gain * total) {
        limit_code(plan, depth, size_of(root.body));
        plan.sizes.resize(depth);
        return std::move(plan.sizes);
      }
    }
    return std::vector<std::int64_t>(depth, 1);
  }

  static void limit_code(Plan& plan, std::size_t depth, std::int64_t body_size) {
    for (std::size_t k = 0; k < depth; ++k) {
      std::int64_t copies = 1;
      for (std::size_t other = 0; other < depth; ++other) {
        copies *= other == plan.fast || other == plan.slow ? ceil_div(plan.sizes[other], plan.lanes)
                                                           : plan.sizes[other];
      }
      if (copies * body_size > largest_tiled_body) {
        plan.sizes[k] = k == plan.fast || k == plan.slow
                            ? std::min<std::int64_t>(plan.sizes[k], plan.lanes)
                            : 1;
      }
    }
  }

  /// Whether the user made the loop part of a register tile.
  static bool is_planned(const For& loop) {
    return is_tile(loop) && loop.tag.kind != TagKind::unroll;
  }

  /// Whether the user chose the lanes, so that the loops further out are to stay as they are.
  [[nodiscard]] static bool has_own_lanes(const For& root) {
    return root.tag.kind != TagKind::local && !is_planned(root) &&
           std::ranges::any_of(root.body, [](const Node& node) {
             return any_of_nodes(node, [](const Node& inner) {
               const auto* loop = as<For>(inner);
               return loop != nullptr && loop->tag.kind == TagKind::vector;
             });
           });
  }

  Block tile_nest(For root) {
    const std::vector<const For*> loops = nest_loops(root);
    if (!has_loop(loops.back()->body)) {
      return block_of(std::move(root));
    }
    if (placed_.contains(root.iname) || has_own_lanes(root)) {
      run(root.body);
      return block_of(std::move(root));
    }
    const std::vector<std::int64_t> sizes = choose_sizes(root, loops.size());
    Nest nest = take_apart(std::move(root));
    std::vector<For> tile;
    for (std::size_t depth = sizes.size(); depth-- > 0;) {
      if (sizes[depth] > 1) {
        const Tag tag = nest.heads[depth].tag;
        tile.insert(tile.begin(), strip_mine(context_, nest, depth, sizes[depth]));
        tile[0].tag = tag.kind == TagKind::vector ? tag : tile[0].tag;
      }
    }
    if (!tile.empty()) {
      const auto inner = std::ranges::stable_partition(nest.guards, [&](const Expr& guard) {
        return std::ranges::none_of(tile,
                                    [&](const For& loop) { return mentions(guard, loop.iname); });
      });
      Block body = guarded({inner.begin(), inner.end()}, std::move(nest.body));
      nest.guards.erase(inner.begin(), inner.end());
      nest.body = distribute(context_, tile, std::move(body), Cut::loops);
      for (const For& loop : tile) {
        placed_.insert(loop.iname);
      }
    }
    run(nest.body);
    return put_together(context_, std::move(nest));
  }

  Block tile_reduction(For loop) {
    const std::vector<Accumulator> accumulators = accumulators_of(context_, loop, declarations_);
    if (!accumulators.empty()) {
      const std::vector<Leaf> leaves = survey(context_, loop);
      const auto heaviest = std::ranges::max_element(leaves, {}, &Leaf::executions);
      const Plan plan = best_plan(context_, *heaviest, inner_freedoms(*heaviest, 0), Layouts::open);
      if (plan.fast == 0) {
        Block split = split_reduction(context_, loop, accumulators,
                                      {plan.lanes, ceil_div(plan.sizes[0], plan.lanes)});
        sink_lanes(split);
        return split;
      }
    }
    run(loop.body);
    return block_of(std::move(loop));
  }

  /// Moves the lanes of a split reduction inside the tiles in its body.
  void sink_lanes(Block& block) {
    for (Node& node : Block(std::exchange(block, {}))) {
      auto* loop = as<For>(node);
      if (loop != nullptr && loop->independent) {
        Block body = std::exchange(loop->body, {});
        append(block, distribute(context_, {*loop}, std::move(body), Cut::loops));
        continue;
      }
      for_each_body(node, [this](Block& body) { sink_lanes(body); });
      block.push_back(std::move(node));
    }
  }

  Context& context_;
  Declarations declarations_;
  NameSet placed_;  ///< The tile loops that are as far inside as they can be.
};

}  // namespace

void form_tiles(Context& context) { Tiler(context).run(context.body()); }

}  // namespace treadle::cpu
