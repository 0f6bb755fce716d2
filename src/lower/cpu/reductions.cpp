#include "lower/cpu/reductions.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/masks.hpp"
#include "lower/cpu/nest.hpp"
#include "lower/cpu/survey.hpp"
#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {
namespace {

constexpr std::int64_t longest_accumulator = 32;
constexpr double shortest_unmasked_loop = 16;

bool is_associative(Op op) {
  return op == Op::add || op == Op::multiply || op == Op::minimum || op == Op::maximum ||
         op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor || op == Op::logical_and ||
         op == Op::logical_or;
}

/// Whether `value` is `target` joined to other things by `op` alone.
bool is_update(const Expr& value, const Expr& target, Op op) {
  if (value == target) {
    return true;
  }
  const bool subtracts = op == Op::add && value.is(Op::subtract);
  if (!value.is(op) && !subtracts) {
    return false;
  }
  const auto through = [&](std::size_t side) {
    return !mentions(value.operand(1 - side), target->name) &&
           is_update(value.operand(side), target, op);
  };
  return through(0) || (!subtracts && through(1));
}

Expr element_of(const Storage& storage, std::int64_t index) {
  return storage.size.null() ? variable(storage.name, storage.type)
                             : flat(storage.name, index_literal(index), storage.type);
}

std::int64_t length_of(const Storage& storage) {
  return storage.size.null() ? 1 : storage.size->integer;
}

Expr initial_value(const Accumulator& accumulator, std::int64_t index) {
  const DType type = accumulator.storage.type;
  if (accumulator.op == Op::add || accumulator.op == Op::bit_xor) {
    return zero_of(type);
  }
  if (accumulator.op == Op::multiply) {
    return type.is_float() ? real(1, type) : integer(1, type);
  }
  return element_of(accumulator.storage, index);  // The others do not mind a value twice.
}

Op partial_op(Op op) {
  return op == Op::logical_and ? Op::bit_and : op == Op::logical_or ? Op::bit_or : op;
}

Expr as_type(DType type, const Expr& value) {
  return value->type == type ? value : cast(type, value);
}

class Splitter {
 public:
  Splitter(Context& context, const std::vector<Accumulator>& accumulators, ReductionShape shape)
      : context_(context),
        accumulators_(accumulators),
        shape_(shape),
        tile_(shape.lanes * shape.vectors),
        truth_(truth_type(context.target(), shape.lanes)) {}

  Block run(const For& loop) {
    for (const Accumulator& accumulator : accumulators_) {
      start(accumulator);
    }
    const Indices& indices = context_.indices();
    const Expr zero = index_literal(0);
    Expr rest = loop.begin;
    if (trip_count(loop) || expected_trips(context_, loop) >= shortest_unmasked_loop) {
      const Expr tiles = indices.simplify(
          binary(Op::quotient, maximum(zero, loop.end - loop.begin), index_literal(tile_)));
      add_loop(loop, loop.begin, tiles, tile_, false);
      rest = loop.begin + index_literal(tile_) * tiles;
    }
    const Expr lanes = index_literal(shape_.lanes);
    add_loop(loop, rest, floor_divide(loop.end - rest + lanes - index_literal(1), lanes),
             shape_.lanes, true);
    for (const Accumulator& accumulator : accumulators_) {
      finish(accumulator);
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] DType partial_type(const Storage& storage) const {
    return storage.type.is_bool() ? truth_ : storage.type;
  }

  [[nodiscard]] Expr partial(const Storage& storage, const Expr& index) const {
    return flat(partials_.at(storage.name), context_.indices().simplify(index),
                partial_type(storage));
  }

  void start(const Accumulator& accumulator) {
    const Storage& storage = accumulator.storage;
    const Symbol name = partials_[storage.name] = context_.fresh(storage.name);
    result_.emplace_back(Declare{{.name = name,
                                  .type = partial_type(storage),
                                  .size = index_literal(tile_ * length_of(storage))}});
    for (std::int64_t offset = 0; offset < tile_ * length_of(storage); offset += shape_.lanes) {
      const Expr value = splat(
          as_type(partial_type(storage), initial_value(accumulator, offset / tile_)), shape_.lanes);
      result_.emplace_back(
          Effect{intrinsic(Intrinsic::store, {partial(storage, index_literal(offset)), value})});
    }
  }

  void add_loop(const For& loop, const Expr& begin, const Expr& tiles, std::int64_t size,
                bool is_guarded) {
    For outer = context_.new_loop(loop.iname, index_literal(0), tiles);
    if (trip_count(outer) == 0) {
      return;
    }
    For inner =
        context_.new_loop(loop.iname, index_literal(0), index_literal(size), TagKind::vector);
    inner.tag.axis = is_guarded ? partial_tile : 0;
    const Expr lane = index_variable(inner.iname);
    const Expr value = begin + index_literal(size) * index_variable(outer.iname) + lane;
    Block body = loop.body;
    lowered::map_expressions(body, [&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& part) {
        const auto found = is_access(part) ? partials_.find(part->name) : partials_.end();
        if (found == partials_.end()) {
          return part;
        }
        return flat(found->second,
                    part.is(Op::flat) ? index_literal(tile_) * part.operand(0) + lane : lane,
                    part->type);
      });
    });
    map_nodes(body, [&](Node&& node, Block& result) {
      auto* update = as<Assign>(node);
      if (update != nullptr && update->target->type.is_bool() &&
          std::ranges::count(partials_ | std::views::values, update->target->name) > 0) {
        update->target = with_type(update->target, truth_);
        update->value = binary(partial_op(update->value->op), update->target,
                               cast(truth_, update->value.operand(1)));
      }
      result.push_back(std::move(node));
    });
    inner.body = context_.instantiate(
        guarded(is_guarded ? Exprs{value < loop.end} : Exprs{}, std::move(body)),
        {{loop.iname, value}});
    outer.independent = false;
    outer.body = block_of(std::move(inner));
    append(result_, trip_count(outer) == 1 ? std::move(outer.body) : block_of(std::move(outer)));
  }

  void finish(const Accumulator& accumulator) {
    const Storage& storage = accumulator.storage;
    VectorBuilder builder(context_, result_);
    for (std::int64_t index = 0; index < length_of(storage); ++index) {
      Exprs parts;
      for (std::int64_t k = 0; k < shape_.vectors; ++k) {
        parts.push_back(
            load(partial(storage, index_literal(index * tile_ + k * shape_.lanes)), shape_.lanes));
      }
      for (std::size_t k = 0; k + 1 < parts.size(); k += 2) {
        parts.push_back(binary(partial_op(accumulator.op), parts[k], parts[k + 1]));
      }
      Expr total = builder.bind(parts.back());
      while (total->type.is_vector()) {
        const int half = total->type.lanes / 2;
        total = builder.bind(
            binary(partial_op(accumulator.op), slice(total, 0, half), slice(total, half, half)));
      }
      const Expr target = element_of(storage, index);
      result_.emplace_back(
          Assign{target, binary(accumulator.op, target, as_type(storage.type, total))});
    }
  }

  Context& context_;
  const std::vector<Accumulator>& accumulators_;
  ReductionShape shape_;
  std::int64_t tile_;
  DType truth_;
  std::unordered_map<Symbol, Symbol> partials_;
  Block result_;
};

}  // namespace

std::vector<Accumulator> accumulators_of(const Context& context, const For& loop,
                                         const Declarations& declarations) {
  std::vector<Accumulator> accumulators;
  NameSet inside;
  std::unordered_map<Symbol, int> expected_uses;
  const auto is_obstacle = [&](const Node& node) {
    const Symbol name = written_name(node);
    if (const auto* inner = as<For>(node)) {
      return !is_tile(*inner);
    }
    if (as<Declare>(node) != nullptr) {
      inside.insert(name);
    }
    const auto* assign = as<Assign>(node);
    if (assign == nullptr || inside.contains(name)) {
      return as<Effect>(node) != nullptr;
    }
    const auto declared = declarations.find(name);
    const Op op = assign->value.is(Op::subtract) ? Op::add : assign->value->op;
    if (declared == declarations.end() || !is_associative(op) ||
        !is_update(assign->value, assign->target, op)) {
      return true;
    }
    const Storage& storage = declared->second;
    const bool may_regroup = storage.type.is_integer() || context.is_accumulator(name);
    const bool moves = assign->target.is(Op::flat) && (mentions(assign->target, loop.iname) ||
                                                       mentions_any(assign->target, inside) ||
                                                       reads_memory(assign->target.operand(0)));
    const bool is_plain = !storage.type.is_bool() || (assign->value.operand(0) == assign->target &&
                                                      op != Op::add && op != Op::multiply);
    if (!may_regroup || !is_plain || moves || !is_lane_type(storage.type) ||
        length_of(storage) > longest_accumulator) {
      return true;
    }
    expected_uses[name] += 2;
    if (expected_uses[name] == 2) {
      accumulators.push_back({storage, op});
    }
    return std::ranges::any_of(accumulators, [&](const Accumulator& other) {
      return other.storage.name == name && other.op != op;
    });
  };
  if (std::ranges::any_of(loop.body,
                          [&](const Node& node) { return any_of_nodes(node, is_obstacle); })) {
    return {};
  }
  visit_parts(loop.body, [&](const Expr& part) {
    if (is_access(part) && expected_uses.contains(part->name)) {
      --expected_uses[part->name];
    }
  });
  const bool is_read_elsewhere =
      std::ranges::any_of(expected_uses, [](const auto& uses) { return uses.second != 0; });
  return is_read_elsewhere ? std::vector<Accumulator>{} : accumulators;
}

Block split_reduction(Context& context, const For& loop,
                      const std::vector<Accumulator>& accumulators, ReductionShape shape) {
  return Splitter(context, accumulators, shape).run(loop);
}

}  // namespace treadle::cpu
