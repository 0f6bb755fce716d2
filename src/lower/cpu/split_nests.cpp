#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lower/cpu/distribute.hpp"
#include "lower/cpu/nest.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/plan.hpp"

namespace treadle::cpu {
namespace {

constexpr std::size_t most_pieces = 12;
/// The pieces must cost less than this share of the whole, which passes over memory only once.
constexpr double worthwhile_share = 0.7;

/// Cuts `body` wherever none of its variables is live.
std::vector<Block> pieces_of(const Block& body) {
  std::unordered_map<Symbol, std::size_t> last_use;
  for (std::size_t place = 0; place < body.size(); ++place) {
    NameSet used;
    add_used_names(body[place], used);
    for (const Symbol name : used) {
      last_use[name] = place;
    }
  }
  std::vector<Block> pieces;
  for (std::size_t place = 0, end = 0; place < body.size(); ++place) {
    if (place >= end) {
      pieces.emplace_back();
    }
    pieces.back().push_back(body[place]);
    if (as<Declare>(body[place]) != nullptr) {
      end = std::max(end, last_use[written_name(body[place])] + 1);
    }
  }
  return pieces;
}

double cycles_of(const Context& context, const std::vector<For>& heads, const Block& body) {
  const Block tree = nest(heads, body);
  const std::vector<Leaf> leaves = survey(context, *as<For>(tree[0]));
  return leaves.empty()
             ? 0
             : best_plan(context, leaves[0], innermost_freedoms(leaves[0]), Layouts::fixed).cycles;
}

Block split(const Context& context, Node node) {
  const std::vector<const For*> loops = nest_loops(*as<For>(node));
  const bool has_work_items =
      std::ranges::any_of(loops, [](const For* loop) { return loop->tag.kind == TagKind::local; });
  if (loops.size() < 2 || !has_work_items) {
    return block_of(std::move(node));
  }
  const Nest whole = take_apart(*as<For>(node));
  const std::vector<Block> pieces = pieces_of(whole.body);
  if (pieces.size() < 2 || pieces.size() > most_pieces) {
    return block_of(std::move(node));
  }
  double apart = 0;
  for (const Block& piece : pieces) {
    apart += cycles_of(context, whole.heads, piece);
  }
  // A guard that is all of a body shortens its loops, which a mask cannot do.
  const bool has_guards =
      std::ranges::any_of(pieces, [](const Block& piece) { return as<If>(piece[0]) != nullptr; });
  if (!has_guards && apart > worthwhile_share * cycles_of(context, whole.heads, whole.body)) {
    return block_of(std::move(node));
  }
  Block result;
  for (const Block& piece : pieces) {
    append(result, nest(whole.heads, guarded(whole.guards, piece)));
  }
  return result;
}

void split_nests(const Context& context, Block& block) {
  Block result;
  for (Node& node : block) {
    if (is_innermost_nest(node)) {
      append(result, split(context, std::move(node)));
      continue;
    }
    for_each_body(node, [&](Block& body) { split_nests(context, body); });
    result.push_back(std::move(node));
  }
  block = std::move(result);
}

}  // namespace

void split_nests(Context& context) { split_nests(context, context.body()); }

}  // namespace treadle::cpu
