#include <algorithm>
#include <cstdlib>
#include <unordered_map>
#include <utility>

#include "lower/cpu/passes.hpp"

namespace treadle::cpu {
namespace {

constexpr int largest_substituted_index = 48;
constexpr std::int64_t largest_plain_literal = 1 << 20;

bool is_bare(const Node& node) {
  const auto* declare = as<Declare>(node);
  return declare != nullptr && declare->value.null() && !declare->storage.initializer;
}

/// Moves each declaration that has no value down to its first use, or into the branch that holds
/// all its uses, and joins it with its only assignment.
void place_declarations(Block& block) {
  if (std::ranges::none_of(block, is_bare)) {
    return;
  }
  using Counts = std::unordered_map<Symbol, int>;
  const auto count_uses = [](const Block& nodes) {
    Counts uses;
    visit_parts(nodes,
                [&](const Expr& part) { uses[part->name] += static_cast<int>(is_access(part)); });
    return uses;
  };
  Counts uses = count_uses(block);
  Counts writes;
  lowered::visit(block, [&](const Node& node) { ++writes[written_name(node)]; });
  std::unordered_map<Symbol, Declare> waiting;
  Block result;
  for (Node& node : block) {
    const Symbol name = written_name(node);
    if (is_bare(node)) {
      waiting.emplace(name, *as<Declare>(node));
      continue;
    }
    const auto* assign = as<Assign>(node);
    if (assign != nullptr && assign->target.is(Op::variable) && waiting.contains(name) &&
        writes[name] == 2 && !mentions(assign->value, name)) {
      node = Declare{waiting.extract(name).mapped().storage, assign->value};
    }
    If* branch = waiting.empty() ? nullptr : as<If>(node);
    Counts in_branch = branch != nullptr ? count_uses(branch->then_body) : Counts{};
    Block inner;
    visit_parts(node, [&](const Expr& part) {
      if (is_access(part) && waiting.contains(part->name)) {
        (in_branch[part->name] == uses[part->name] ? inner : result)
            .emplace_back(waiting.extract(part->name).mapped());
      }
    });
    if (!inner.empty()) {
      append(inner, std::move(branch->then_body));
      branch->then_body = std::move(inner);
    }
    result.push_back(std::move(node));
  }
  block = std::move(result);
}

class Normalizer {
 public:
  explicit Normalizer(Context& context) : context_(context) {}

  void run(Block& block) {
    place_declarations(block);
    Block result;
    result.reserve(block.size());
    for (Node& node : block) {
      map_own_expressions(node, [this](const Expr& expr) { return translate(expr); });
      if (auto* declare = as<Declare>(node); declare != nullptr && !bind(*declare)) {
        continue;
      }
      if (auto* declare = as<Declare>(node); declare != nullptr && declare->storage.initializer) {
        append(result, without_initializer(declare->storage));
        continue;
      }
      if (auto* loop = as<For>(node)) {
        bind(*loop);
      }
      for_each_body(node, [this](Block& body) { run(body); });
      result.push_back(std::move(node));
    }
    block = std::move(result);
  }

 private:
  [[nodiscard]] Expr translate(const Expr& expr) const {
    return context_.indices().fold(rewrite(expr, [this](const Expr& part) {
      if (part.is(Op::group_id) || part.is(Op::local_id)) {
        const auto axis = static_cast<std::size_t>(part->integer);
        const Symbol id = part.is(Op::group_id) ? context_.group(axis) : context_.item(axis);
        return narrowed(part->type, index_variable(id));
      }
      if (!is_access(part)) {
        return part;
      }
      if (const auto found = indices_.find(part->name); found != indices_.end()) {
        return narrowed(part->type, found->second);
      }
      const auto found = names_.find(part->name);
      return found != names_.end() && found->second != part->name ? with_name(part, found->second)
                                                                  : part;
    }));
  }

  /// Copies the first values from a table, so that the variable can be treated as any other.
  Block without_initializer(Storage storage) {
    Storage table = storage;
    table.name = context_.fresh(storage.name);
    table.size = storage.size.null() ? index_literal(1) : storage.size;
    table.read_only = true;
    For copy = context_.new_loop("entry", index_literal(0), table.size);
    const Expr source = flat(table.name, index_variable(copy.iname), table.type);
    copy.body.emplace_back(Assign{storage.size.null() ? variable(storage.name, storage.type)
                                                      : with_name(source, storage.name),
                                  source});
    context_.add_local(std::move(table));
    storage.initializer = {};
    storage.read_only = false;
    return {Declare{std::move(storage)}, std::move(copy)};
  }

  Symbol unique_name(Symbol name) {
    indices_.erase(name);
    const auto [entry, is_new] = names_.try_emplace(name, name);
    return entry->second = is_new ? name : context_.fresh(name);
  }

  /// Whether `value` is short arithmetic on loops and sizes, too tame to wrap around.
  [[nodiscard]] bool is_plain_index(const Expr& value) const {
    int size = 0;
    return !any_node(value, [&](const Expr& part) {
      if (++size > largest_substituted_index || !is_index_type(part->type)) {
        return true;
      }
      switch (part->op) {
        case Op::integer:
          return part->integer > largest_plain_literal || part->integer < -largest_plain_literal;
        case Op::variable:
          return !context_.indices().is_loop(part->name) && context_.is_private(part->name);
        case Op::cast:
          return !is_narrowed(part) && part->type != int64;
        case Op::floor_divide:
        case Op::modulo:
          return as_integer(part.operand(1)) <= 0;
        default:
          return !is_index_operator(part->op);
      }
    });
  }

  static bool is_index_operator(Op op) {
    return op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::negate ||
           op == Op::minimum || op == Op::maximum || op == Op::quotient || op == Op::remainder;
  }

  /// Gives false if the declaration is no longer needed.
  bool bind(Declare& declare) {
    const Symbol name = declare.storage.name;
    declare.storage.name = unique_name(name);
    if (declare.value.null() || !is_index_type(declare.storage.type) ||
        (context_.kernel().find_loop(name) == nullptr && !is_plain_index(declare.value)) ||
        any_node(declare.value, [this](const Expr& part) {
          return is_access(part) && !context_.indices().is_loop(part->name) &&
                 (!part.is(Op::variable) || context_.is_private(part->name));
        })) {
      return true;
    }
    indices_[name] = context_.indices().simplify(declare.value);
    return false;
  }

  void bind(For& loop) {
    const Symbol name = loop.iname;
    loop.iname = unique_name(name);
    Indices& indices = context_.indices();
    loop.begin = indices.simplify(loop.begin);
    loop.end = indices.simplify(loop.end);
    Expr value = index_variable(loop.iname);
    if (loop.step != 1 || (trip_count(loop) && as_integer(loop.begin) != 0)) {
      const Expr step = index_literal(std::exchange(loop.step, 1));
      value = loop.begin + step * value;
      loop.end =
          indices.simplify(floor_divide(loop.end - loop.begin + step - index_literal(1), step));
      loop.begin = index_literal(0);
    }
    indices.add_loop(loop.iname, loop.begin, loop.end);
    indices_[name] = value;
  }

  Context& context_;
  std::unordered_map<Symbol, Symbol> names_;  ///< The latest copy of each name.
  Substitution indices_;
};

/// Drops the loops of one iteration, whose variables are constants by now, and dead branches.
void remove_trivial(Block& block) {
  map_nodes(block, [](Node&& node, Block& result) {
    For* loop = as<For>(node);
    If* branch = as<If>(node);
    if (loop != nullptr && trip_count(*loop) && trip_count(*loop) <= 1) {
      append(result, trip_count(*loop) == 1 ? std::move(loop->body) : Block{});
    } else if (branch != nullptr && branch->condition.is(Op::integer)) {
      append(result,
             std::move(branch->condition->integer != 0 ? branch->then_body : branch->else_body));
    } else {
      result.push_back(std::move(node));
    }
  });
}

}  // namespace

void normalize(Context& context) {
  Normalizer(context).run(context.body());
  remove_trivial(context.body());
}

}  // namespace treadle::cpu
