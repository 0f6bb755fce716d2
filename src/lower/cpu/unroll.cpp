#include <algorithm>
#include <utility>

#include "lower/cpu/passes.hpp"

namespace treadle::cpu {
namespace {

constexpr std::int64_t most_short_trips = 4;
constexpr std::int64_t largest_short_loop = 64;
/// A tile that would give more operations than this stays a loop: the code would not fit the
/// processor's cache of decoded instructions, and would take seconds to compile.
constexpr std::int64_t largest_tile = 2000;

void unroll_where(Context& context, const std::function<bool(const For&)>& test) {
  map_nodes(context.body(), [&](Node&& node, Block& result) {
    if (const auto* loop = as<For>(node); loop != nullptr && trip_count(*loop) && test(*loop)) {
      append(result, context.unrolled(*loop));
    } else {
      result.push_back(std::move(node));
    }
  });
}

bool has_rolled_loop(const Block& block) {
  return std::ranges::any_of(block, [](const Node& node) {
    return any_of_nodes(node, [](const Node& inner) {
      return as<For>(inner) != nullptr && as<For>(inner)->tag.kind != TagKind::vector;
    });
  });
}

/// The pairs of sequential `unr` loops of which the outer bounds the inner. As loops they would
/// look like full squares, and the inner one like a reduction that is worth lanes.
NameSet small_triangles(const Block& block) {
  const auto unrolled = [](const Node& node) {
    const auto* loop = as<For>(node);
    const bool suits = loop != nullptr && loop->tag.kind == TagKind::unroll && !loop->independent &&
                       size_of(node) <= largest_tile;
    return suits ? loop : nullptr;
  };
  NameSet names;
  lowered::visit(block, [&](const Node& node) {
    const For* outer = unrolled(node);
    for (std::size_t k = 0; outer != nullptr && k < outer->body.size(); ++k) {
      const For* inner = unrolled(outer->body[k]);
      const If* bound =
          inner != nullptr && inner->body.size() == 1 ? as<If>(inner->body[0]) : nullptr;
      if (bound != nullptr && mentions(bound->condition, outer->iname) &&
          mentions(bound->condition, inner->iname) &&
          trip_count(*outer).value_or(largest_tile) * trip_count(*inner).value_or(largest_tile) *
                  size_of(inner->body) <=
              largest_tile) {
        names.insert({outer->iname, inner->iname});
      }
    }
  });
  return names;
}

}  // namespace

void unroll_short_loops(Context& context) {
  if (const NameSet triangles = small_triangles(context.body()); !triangles.empty()) {
    unroll_where(context, [&](const For& loop) { return triangles.contains(loop.iname); });
  }
  unroll_where(context, [](const For& loop) {
    const std::int64_t trips = *trip_count(loop);
    return !loop.independent && trips <= most_short_trips && !has_loop(loop.body) &&
           trips * size_of(loop.body) <= largest_short_loop;
  });
}

void unroll_tiles(Context& context) {
  unroll_where(context, [](const For& loop) {
    return is_tile(loop) && loop.tag.kind != TagKind::vector && !has_rolled_loop(loop.body) &&
           *trip_count(loop) * size_of(loop.body) <= largest_tile;
  });
  // The printer would unroll what is left.
  map_nodes(context.body(), [](Node&& node, Block& result) {
    auto* loop = as<For>(node);
    if (loop != nullptr && loop->tag.kind != TagKind::vector &&
        loop->tag.kind != TagKind::unroll_hint) {
      loop->tag = {};
    }
    result.push_back(std::move(node));
  });
}

}  // namespace treadle::cpu
