#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {
namespace {

constexpr std::size_t most_for_an_array = 64;

bool is_short(const For& loop) {
  constexpr std::int64_t most_trips = 8;
  return trip_count(loop).value_or(INT64_MAX) <= most_trips;
}

/// Neighbouring elements that become one variable.
struct Slot {
  int lanes = 1;
  bool is_certain = false;  ///< Every iteration touches all of it.
  Expr variable{};
};

/// How a piece of code uses one array.
struct Usage {
  Expr element;
  Linear base{};  ///< What all subscripts share.
  std::map<std::int64_t, Slot> slots{};
  std::vector<std::pair<std::int64_t, int>> stores{};  ///< Offsets and lanes.
  bool is_regular = true;
};

/// Finds the arrays that a block touches only at constant distances from one place.
class Usages {
 public:
  Usages(const Indices& indices, const NameSet& arrays) : indices_(indices), arrays_(arrays) {}

  /// In order of first use.
  std::vector<Usage> of(const Block& block) {
    scan(block, true);
    std::erase_if(usages_, [](Usage& usage) { return !usage.is_regular || !merge_slots(usage); });
    return std::move(usages_);
  }

 private:
  /// Lets a wide slot take in the narrow ones inside it. Gives false if others overlap.
  static bool merge_slots(Usage& usage) {
    for (auto slot = usage.slots.begin(); slot != usage.slots.end(); ++slot) {
      const std::int64_t end = slot->first + slot->second.lanes;
      for (auto next = std::next(slot); next != usage.slots.end() && next->first < end;
           next = usage.slots.erase(next)) {
        if (next->first + next->second.lanes > end) {
          return false;
        }
      }
    }
    return std::ranges::all_of(usage.stores, [&](const auto& store) {
      const auto slot = usage.slots.find(store.first);
      return slot != usage.slots.end() && slot->second.lanes == store.second;
    });
  }

  Usage* note(const Expr& element, int lanes, bool is_certain) {
    scan(element.operand(0), is_certain);
    if (!arrays_.contains(element->name)) {
      return nullptr;
    }
    Linear index = indices_.expand(element.operand(0));
    const std::int64_t offset = std::exchange(index.constant, 0);
    const auto [number, is_new] = numbers_.try_emplace(element->name, usages_.size());
    if (is_new) {
      usages_.push_back({element, index});
    }
    Usage& usage = usages_[number->second];
    usage.is_regular = usage.is_regular && difference(index, usage.base).terms.empty();
    Slot& slot = usage.slots[offset];
    slot.is_certain = lanes >= slot.lanes ? is_certain || (lanes == slot.lanes && slot.is_certain)
                                          : slot.is_certain;
    slot.lanes = std::max(slot.lanes, lanes);
    last_offset_ = offset;
    return &usage;
  }

  void rule_out(const Expr& element) {
    if (Usage* usage = element.is(Op::flat) ? note(element, 1, false) : nullptr) {
      usage->is_regular = false;
    }
  }

  void scan(const Expr& expr, bool is_certain) {
    const auto kind = intrinsic_of(expr);
    std::size_t first = 1;
    if (expr.is(Op::flat)) {
      note(expr, 1, is_certain);
    } else if (kind == Intrinsic::load) {
      note(expr.operand(0), expr->type.lanes, is_certain && expr->operands.size() == 1);
    } else if (kind == Intrinsic::store) {
      const int lanes = expr.operand(1)->type.lanes;
      if (Usage* usage = note(expr.operand(0), lanes, is_certain && expr->operands.size() == 2)) {
        usage->stores.emplace_back(last_offset_, lanes);
      }
    } else if (is_store(expr) || kind == Intrinsic::pick || kind == Intrinsic::gather ||
               kind == Intrinsic::misalignment) {
      rule_out(expr.operand(0));
    } else {
      first = 0;
    }
    const bool branches =
        expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
    for (std::size_t k = first; k < expr->operands.size(); ++k) {
      scan(expr.operand(k), is_certain && (k == 0 || !branches));
    }
  }

  void scan(const Block& block, bool is_certain) {
    for (const Node& node : block) {
      if (const auto* assign = as<Assign>(node);
          assign != nullptr && (assign->atomic || assign->streaming)) {
        rule_out(base_access(assign->target));
      } else if (assign != nullptr && assign->target.is(Op::flat)) {
        if (Usage* usage = note(assign->target, 1, is_certain)) {
          usage->stores.emplace_back(last_offset_, 1);
        }
      } else if (const auto* prefetch = as<lowered::Prefetch>(node)) {
        rule_out(base_access(prefetch->element));
      }
      lowered::for_each_expression(node, [&](const Expr& expr) { scan(expr, is_certain); });
      const bool always_runs = as<For>(node) != nullptr && trip_count(*as<For>(node)) > 0;
      for_each_body(node, [&](const Block& body) { scan(body, is_certain && always_runs); });
    }
  }

  const Indices& indices_;
  const NameSet& arrays_;
  std::vector<Usage> usages_;
  std::unordered_map<Symbol, std::size_t> numbers_;
  std::int64_t last_offset_ = 0;
};

class Promoter {
 public:
  explicit Promoter(Context& context) : context_(context), indices_(context.indices()) {}

  void run() {
    NameSet arrays;
    lowered::visit(context_.body(), [&](const Node& node) {
      if (const auto* declare = as<Declare>(node);
          declare != nullptr && !declare->storage.size.null() && !declare->storage.read_only) {
        arrays.insert(declare->storage.name);
        sizes_.emplace(declare->storage.name, declare->storage.size->integer);
      }
    });
    for (const Storage& storage : context_.launch().storage) {
      sizes_.emplace(storage.name, storage.size.null() ? 1 : storage.size->integer);
    }
    if (!arrays.empty()) {
      promote_whole(arrays);
    }
    promote_in_loops(context_.body());
  }

  /// `around` are the long independent loops that `block` lies in.
  void hold_state(Block& block, const Symbols& around) {
    for (Node& node : std::exchange(block, {})) {
      auto* loop = as<For>(node);
      if (Block held = loop != nullptr ? with_state_held(*loop, around) : Block{}; !held.empty()) {
        append(block, std::move(held));
        continue;
      }
      Symbols inside = around;
      if (loop != nullptr && loop->independent && !is_short(*loop)) {
        inside.push_back(loop->iname);
      }
      for_each_body(node, [&](Block& body) { hold_state(body, inside); });
      block.push_back(std::move(node));
    }
  }

 private:
  using Promoted = std::unordered_map<Symbol, Usage>;

  Block declare_slots(Usage& usage) {
    Block declarations;
    for (auto& [offset, slot] : usage.slots) {
      const DType type =
          slot.lanes == 1 ? usage.element->type : vector_of(usage.element->type, slot.lanes);
      slot.variable = variable(context_.fresh(usage.element->name), type);
      declarations.emplace_back(Declare{{.name = slot.variable->name, .type = type}});
    }
    return declarations;
  }

  /// The variable, or the part of one, that holds `lanes` elements from `element` on.
  [[nodiscard]] Expr in_slot(const Usage& usage, const Expr& element, int lanes) const {
    const std::int64_t offset = indices_.expand(element.operand(0)).constant;
    const auto& [first, slot] = *std::prev(usage.slots.upper_bound(offset));
    if (slot.lanes == 1) {
      return slot.variable;
    }
    const Expr part = slice(slot.variable, static_cast<int>(offset - first), lanes);
    return lanes == 1 ? with_type(part, element->type) : part;
  }

  [[nodiscard]] Expr replace(const Expr& expr, const Promoted& promoted) const {
    const bool is_load = is(expr, Intrinsic::load);
    const Expr& element = is_load ? expr.operand(0) : expr;
    if (const auto found = element.is(Op::flat) ? promoted.find(element->name) : promoted.end();
        found != promoted.end()) {
      return in_slot(found->second, element, is_load ? expr->type.lanes : 1);
    }
    return map_operands(expr, [&](const Expr& operand) { return replace(operand, promoted); });
  }

  void replace(Block& block, const Promoted& promoted) const {
    for (Node& node : block) {
      const auto* effect = as<Effect>(node);
      if (effect != nullptr && is(effect->call, Intrinsic::store) &&
          promoted.contains(written_name(node))) {
        const Exprs operands = effect->call->operands;
        const Expr target =
            in_slot(promoted.at(written_name(node)), operands[0], operands[1]->type.lanes);
        node = Assign{target, operands.size() == 2
                                  ? operands[1]
                                  : intrinsic(Intrinsic::blend, {operands[2], operands[1], target},
                                              target->type)};
      }
      map_own_expressions(node, [&](const Expr& expr) { return replace(expr, promoted); });
      for_each_body(node, [&](Block& body) { replace(body, promoted); });
    }
  }

  void promote_whole(const NameSet& arrays) {
    Promoted promoted;
    std::unordered_map<Symbol, Block> declarations;
    for (Usage& usage : Usages(indices_, arrays).of(context_.body())) {
      if (usage.base.terms.empty() && usage.slots.size() <= most_for_an_array) {
        const Symbol name = usage.element->name;
        declarations.emplace(name, declare_slots(usage));
        promoted.emplace(name, std::move(usage));
      }
    }
    if (promoted.empty()) {
      return;
    }
    replace(context_.body(), promoted);
    map_nodes(context_.body(), [&](Node&& node, Block& result) {
      const auto found =
          as<Declare>(node) != nullptr ? declarations.find(written_name(node)) : declarations.end();
      append(result, found != declarations.end() ? found->second : block_of(std::move(node)));
    });
  }

  /// Whether the slots can be read before the loop and written after it, whatever it does.
  [[nodiscard]] bool can_hoist(const Usage& usage, const NameSet& written) const {
    const Expr base = index_of(usage.base);
    if (reads_memory(base) || mentions_any(base, written) ||
        std::ssize(usage.slots) > context_.target().vector_registers) {
      return false;
    }
    const auto size = sizes_.find(usage.element->name);
    const Interval range = indices_.range(usage.base);
    return std::ranges::all_of(usage.slots, [&](const auto& entry) {
      const auto& [offset, slot] = entry;
      return slot.is_certain || (size != sizes_.end() && range.lowest + offset >= 0 &&
                                 range.highest + offset + slot.lanes <= size->second);
    });
  }

  /// The arrays from outside that the loop writes, if it could keep its elements in variables.
  [[nodiscard]] std::vector<Usage> hoistable(const Node& node) const {
    const For& loop = *as<For>(node);
    NameSet written;
    add_written_names(node, written);
    NameSet arrays = written;
    lowered::visit(loop.body, [&](const Node& inner) {
      if (as<Declare>(inner) != nullptr) {
        arrays.erase(written_name(inner));
      }
    });
    std::vector<Usage> usages = Usages(indices_, arrays).of(loop.body);
    std::erase_if(usages, [&](const Usage& usage) { return !can_hoist(usage, written); });
    return usages;
  }

  Block hoist(Node node, std::vector<Usage> usages) {
    For& loop = *as<For>(node);
    Block before;
    Block after;
    Promoted promoted;
    for (Usage& usage : usages) {
      append(before, declare_slots(usage));
      for (const auto& [offset, slot] : usage.slots) {
        const Expr element =
            with_operands(usage.element, {index_of(Linear(usage.base).add({.constant = offset}))});
        before.emplace_back(Assign{slot.variable, load(element, slot.lanes)});
        if (std::ranges::count(usage.stores, std::pair(offset, slot.lanes)) > 0) {
          after.push_back(store(element, slot.variable));
        }
      }
      promoted.emplace(usage.element->name, std::move(usage));
    }
    if (!promoted.empty()) {
      replace(loop.body, promoted);
    }
    promote_in_loops(loop.body);
    const Exprs runs =
        promoted.empty() || trip_count(loop) > 0 ? Exprs{} : Exprs{loop.begin < loop.end};
    before.push_back(std::move(node));
    append(before, std::move(after));
    return guarded(runs, std::move(before));
  }

  /// Nothing unless the loop is a chain of steps on elements that would make poor vectors.
  Block with_state_held(const For& loop, const Symbols& around) {
    constexpr std::int64_t longest_step = 400;
    const auto stays = [](const Node& node) {
      const auto* inner = as<For>(node);
      return inner != nullptr &&
             (!is_short(*inner) || (is_tile(*inner) && inner->tag.kind != TagKind::unroll));
    };
    if (loop.independent || is_short(loop) || size_of(loop.body) > longest_step ||
        std::ranges::any_of(loop.body,
                            [&](const Node& node) { return any_of_nodes(node, stays); })) {
      return {};
    }
    // With no loop around it to supply lanes, a longer row is better kept as a vector.
    bool has_lanes = false;
    lowered::visit(loop.body, [&](const Node& node) {
      const auto* inner = as<For>(node);
      has_lanes = has_lanes || (inner != nullptr && inner->independent && trip_count(*inner) > 3);
    });
    Node straight = loop;
    Block& body = as<For>(straight)->body;
    map_nodes(body, [&](Node&& node, Block& result) {
      const auto* inner = as<For>(node);
      const bool unrolls = inner != nullptr && size_of(inner->body) <= longest_step;
      append(result, unrolls ? context_.unrolled(*inner) : block_of(std::move(node)));
    });
    std::vector<Usage> usages = hoistable(straight);
    std::erase_if(usages, [&](const Usage& usage) {
      const auto is_along = [&](Symbol iname) { return constant_stride(usage.base, iname) == 1; };
      return context_.is_private(usage.element->name) || std::ranges::any_of(around, is_along) ||
             (around.empty() && has_lanes);
    });
    return usages.empty() || size_of(body) > longest_step
               ? Block{}
               : hoist(std::move(straight), std::move(usages));
  }

  void promote_in_loops(Block& block) {
    Block result;
    for (Node& node : block) {
      if (as<For>(node) != nullptr) {
        std::vector<Usage> usages = hoistable(node);
        append(result, hoist(std::move(node), std::move(usages)));
        continue;
      }
      for_each_body(node, [this](Block& body) { promote_in_loops(body); });
      result.push_back(std::move(node));
    }
    block = std::move(result);
  }

  Context& context_;
  const Indices& indices_;
  std::unordered_map<Symbol, std::int64_t> sizes_;  ///< Of the arrays that belong to the thread.
};

}  // namespace

void hold_state(Context& context) { Promoter(context).hold_state(context.body(), {}); }

void promote_to_registers(Context& context) { Promoter(context).run(); }

}  // namespace treadle::cpu
