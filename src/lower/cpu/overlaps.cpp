#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {
namespace {

/// In a longer block, vectors that are kept for their next use would be spilled.
constexpr std::int64_t largest_held_block = 400;

/// An element as a place that others share, and a constant distance from there.
struct Place {
  Expr base;
  std::int64_t offset = 0;
};

Place place_of(const Indices& indices, const Expr& element) {
  Linear index = indices.expand(element.operand(0));
  const std::int64_t offset = std::exchange(index.constant, 0);
  return {with_operands(element, {index_of(index)}), offset};
}

/// The fewest of `offsets` and the places between them whose vectors cover all the others. None
/// reaches past what the given ones cover.
std::set<std::int64_t> covering(const std::set<std::int64_t>& offsets, std::int64_t lanes) {
  std::set<std::int64_t> kept;
  for (auto first = offsets.begin(); first != offsets.end();) {
    auto last = std::adjacent_find(first, offsets.end(),
                                   [&](std::int64_t a, std::int64_t b) { return b - a > lanes; });
    last = last == offsets.end() ? std::prev(last) : last;
    if (std::distance(first, last) <= ceil_div(*last - *first, lanes)) {
      kept.insert(first, last);
    } else {
      for (std::int64_t offset = *first; offset < *last; offset += lanes) {
        kept.insert(offset);
      }
    }
    kept.insert(*last);
    first = std::next(last);
  }
  return kept;
}

/// The loads of one block, without those of the blocks inside it.
class Windows {
 public:
  Windows(Context& context, const Block& block) : context_(context) {
    for (const Node& node : block) {
      if (as<Declare>(node) == nullptr || as<Declare>(node)->value.null()) {
        add_written_names(node, changing_);
      }
    }
    for (const Node& node : block) {
      lowered::for_each_expression(node, [this](const Expr& expr) { note(expr); });
    }
    const bool has_registers = !windows_.empty() && size_of(block) <= largest_held_block;
    std::erase_if(windows_, [&](const auto& entry) {
      const auto& [base, window] = entry;
      return !(has_registers && window.uses > window.offsets.size()) &&
             covering(window.offsets, lanes_of(base)) == window.offsets;
    });
    for (auto& [base, window] : windows_) {
      window.offsets = covering(window.offsets, lanes_of(base));
    }
  }

  void share(Block& block) {
    if (windows_.empty()) {
      return;
    }
    for (Node& node : Block(std::exchange(block, {}))) {
      map_own_expressions(node, [&](const Expr& expr) { return shared(expr, block); });
      block.push_back(std::move(node));
    }
  }

 private:
  struct Window {
    std::set<std::int64_t> offsets;
    std::size_t uses = 0;
    std::map<std::int64_t, Expr> held;
  };

  Expr shared(const Expr& expr, Block& before) {
    if (!is_whole_load(expr)) {
      return branches(expr)
                 ? expr
                 : map_operands(expr, [&](const Expr& each) { return shared(each, before); });
    }
    const auto [base, offset] = place_of(context_.indices(), expr.operand(0));
    const auto found = windows_.find(base);
    if (found == windows_.end()) {
      return expr;
    }
    const auto high = found->second.offsets.upper_bound(offset);
    const std::int64_t low = *std::prev(high);
    Expr first = held(base, low, before);
    if (low == offset) {
      return first;
    }
    const int lanes = expr->type.lanes;
    std::vector<int> numbers;
    for (std::int64_t place = offset; place < offset + lanes; ++place) {
      numbers.push_back(
          static_cast<int>(place < low + lanes ? place - low : lanes + place - *high));
    }
    return shuffled(first, held(base, *high, before), numbers);
  }

  Expr held(const Expr& base, std::int64_t offset, Block& before) {
    Expr& vector = windows_.at(base).held[offset];
    if (vector.null()) {
      const Expr index = context_.indices().simplify(base.operand(0) + index_literal(offset));
      const Expr loaded = load(with_operands(base, {index}), lanes_of(base));
      vector =
          VectorBuilder(context_, before).bind(intrinsic(Intrinsic::hold, {loaded}, loaded->type));
    }
    return vector;
  }

  [[nodiscard]] static bool branches(const Expr& expr) {
    return expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
  }

  [[nodiscard]] int lanes_of(const Expr& element) const {
    return context_.target().vector_bytes / static_cast<int>(element->type.bytes());
  }

  [[nodiscard]] bool is_whole_load(const Expr& expr) const {
    return is(expr, Intrinsic::load) && expr->operands.size() == 1 &&
           expr->type.bytes() == context_.target().vector_bytes &&
           expr->type.element().bytes() >= 4 && !context_.is_private(expr.operand(0)->name) &&
           !mentions_any(expr.operand(0), changing_);
  }

  void note(const Expr& expr) {
    if (is_whole_load(expr)) {
      const auto [base, offset] = place_of(context_.indices(), expr.operand(0));
      windows_[base].offsets.insert(offset);
      ++windows_[base].uses;
    } else if (!branches(expr)) {
      std::ranges::for_each(expr->operands, [this](const Expr& operand) { note(operand); });
    }
  }

  Context& context_;
  NameSet changing_;
  std::unordered_map<Expr, Window> windows_;
};

/// Keeps the first request for each cache line's worth of an array.
void thin_out_requests(const Indices& indices, Block& block) {
  std::unordered_map<Expr, std::set<std::int64_t>> lines;
  std::erase_if(block, [&](const Node& node) {
    const auto* request = as<lowered::Prefetch>(node);
    if (request == nullptr || !request->element.is(Op::flat)) {
      return false;
    }
    const auto [base, offset] = place_of(indices, request->element);
    std::set<std::int64_t>& asked = lines[base];
    const std::int64_t line = std::max<std::int64_t>(cache_line_bytes / base->type.bytes(), 1);
    // Lines are counted from the first request.
    const std::int64_t start = asked.empty() ? offset : *asked.begin();
    return !asked.insert(start + floor_div(offset - start, line) * line).second;
  });
}

void share_overlaps(Context& context, Block& block) {
  for (Node& node : block) {
    for_each_body(node, [&](Block& body) { share_overlaps(context, body); });
  }
  thin_out_requests(context.indices(), block);
  if (context.target().instruction_set == InstructionSet::avx512) {
    Windows(context, block).share(block);
  }
}

}  // namespace

void share_overlaps(Context& context) { share_overlaps(context, context.body()); }

}  // namespace treadle::cpu
