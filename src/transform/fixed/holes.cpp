#include "transform/fixed/holes.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"
#include "treadle/support/number.hpp"

namespace treadle::fixed {
namespace {

using Holes = std::vector<std::size_t>;
using Instances = std::vector<Instance>;

/// What a hole holds, if that is one value or an integer that rises evenly; otherwise null.
Expr closed_form(const Instances& instances, std::size_t hole, const Expr& task, const Expr& step) {
  const Filling& first = instances.front().holes[hole];
  const Coefficient start = first.values.front();
  const bool is_index = first.type.is_integer();
  const Instance& second = instances[std::min<std::size_t>(1, instances.size() - 1)];
  const double by_task = is_index ? (second.holes[hole].values.front() - start).real() : 0;
  const double by_step = is_index && first.values.size() > 1 ? (first.values[1] - start).real() : 0;
  for (std::size_t t = 0; t < instances.size(); ++t) {
    const auto& values = instances[t].holes[hole].values;
    for (std::size_t s = 0; s < values.size(); ++s) {
      const double rise = by_task * static_cast<double>(t) + by_step * static_cast<double>(s);
      if (values[s] != start + rise || values.size() != first.values.size()) {
        return {};
      }
    }
  }
  if (!is_index) {
    return literal_of(start, first.type);
  }
  const auto whole = [](double value) { return Expr(static_cast<std::int64_t>(value)); };
  return simplify_index(whole(start.real()) + whole(by_task) * task + whole(by_step) * step);
}

void put(const HostArray& table, std::int64_t offset, Coefficient value) {
  const DType type = table.dtype();
  const Number number = (type.is_complex() ? Number(value) : Number(value.real())).as(type);
  std::copy_n(number.data(), type.bytes(), table.data() + offset * type.bytes());
}

/// With an axis each for instances, steps and holes, of which an element has `lanes`.
HostArray table_of(const Instances& instances, const Holes& holes, int lanes) {
  const Filling& kind = instances.front().holes[holes.front()];
  const std::int64_t steps =
      kind.in_loop ? std::ranges::max(instances, {}, &Instance::steps).steps : 1;
  const std::int64_t width = ceil_div(std::ssize(holes), lanes) * lanes;
  const HostArray table(kind.type, {std::ssize(instances), steps, width});
  for (std::int64_t offset = 0; offset < table.size(); ++offset) {
    const auto hole = static_cast<std::size_t>(std::min(offset % width, std::ssize(holes) - 1));
    const auto step = static_cast<std::size_t>(offset / width % steps);
    const auto& values =
        instances[static_cast<std::size_t>(offset / width / steps)].holes[holes[hole]].values;
    put(table, offset, values[std::min(step, values.size() - 1)]);
  }
  return {kind.type.with_lanes(lanes), {std::ssize(instances), steps, width / lanes}, table.data()};
}

void fill(const Instances& instances, const std::function<bool(const Filling&)>& is_wanted,
          const Expr& task, const Expr& step, const HoleTables& tables, Substitution& values) {
  std::map<std::tuple<Scalar, bool, std::string>, Holes> tabled;
  const std::vector<Filling>& kinds = instances.front().holes;
  for (std::size_t hole = 0; hole < kinds.size(); ++hole) {
    if (!is_wanted(kinds[hole])) {
      continue;
    }
    if (Expr value = closed_form(instances, hole, task, step); !value.null()) {
      values[hole_name(hole)] = std::move(value);
    } else {
      tabled[{kinds[hole].type.scalar, kinds[hole].in_loop, kinds[hole].axis}].push_back(hole);
    }
  }
  for (const auto& entry : tabled) {
    const Holes& holes = entry.second;
    const Filling& kind = kinds[holes.front()];
    const bool packs = tables.in_vectors && kind.type.is_float() && holes.size() > 2;
    const int lanes = packs ? static_cast<int>(16 / kind.type.bytes()) : 1;
    const Symbol name = tables.add(kind.type.is_integer() ? "places" : "coefficients",
                                   table_of(instances, holes, lanes));
    for (std::size_t k = 0; k < holes.size(); ++k) {
      const Expr element = subscript(name, {task, kind.in_loop ? step : 0, k / lanes});
      values[hole_name(holes[k])] =
          packs ? member(element, "s" + std::to_string(k % lanes)) : element;
    }
  }
}

bool is_operand(const Filling& hole) { return hole.in_loop && hole.type.is_integer(); }

bool reads_the_same(const Instance& a, const Instance& b) {
  return a.steps == b.steps &&
         std::ranges::equal(a.holes, b.holes, [](const auto& x, const auto& y) {
           return !is_operand(x) || x.values == y.values;
         });
}

}  // namespace

Substitution fill_holes(const Phase& phase, const Expr& task, const Expr& step,
                        const HoleTables& tables) {
  Substitution values;
  fill(phase.instances, [](const Filling&) { return true; }, task, step, tables, values);
  return values;
}

MatrixBlocks as_matrix_blocks(const Phase& phase, std::int64_t most_rows, std::int64_t depth) {
  MatrixBlocks blocks{.phase = {phase.level, phase.code, {}}};
  const Instances& rows = phase.instances;
  for (auto first = rows.begin(); first != rows.end();) {
    const auto end =
        std::find_if_not(first, rows.end(), [&](auto& row) { return reads_the_same(*first, row); });
    for (std::int64_t left = ceil_div(end - first, most_rows); left > 0; --left) {
      first += blocks.real_rows.emplace_back(static_cast<std::int32_t>((end - first) / left));
    }
  }
  constexpr std::int64_t unit = MatrixInstruction::columns;
  blocks.rows = ceil_div(std::ranges::max(blocks.real_rows), unit) * unit;
  const std::int64_t steps =
      ceil_div(std::ranges::max(rows, {}, &Instance::steps).steps, depth) * depth;
  auto first = rows.begin();
  for (const std::int64_t count : blocks.real_rows) {
    for (std::int64_t row = 0; row < blocks.rows; ++row) {
      Instance& instance = blocks.phase.instances.emplace_back(first[std::min(row, count - 1)]);
      instance.steps = steps;
      for (Filling& hole : instance.holes) {
        hole.values.resize(hole.in_loop ? static_cast<std::size_t>(steps) : 1,
                           is_operand(hole) ? hole.values.back() : 0);
      }
    }
    first += count;
  }
  return blocks;
}

Substitution fill_holes(const MatrixBlocks& blocks, const Expr& block, const Expr& row,
                        const Expr& step, const HoleTables& tables) {
  const Instances& rows = blocks.phase.instances;
  Substitution values;
  fill(rows, std::not_fn(&Filling::in_loop), blocks.rows * block + row, step, tables, values);

  Instances firsts;
  for (auto first = rows.begin(); first != rows.end(); first += blocks.rows) {
    firsts.push_back(*first);
  }
  fill(firsts, is_operand, block, step, tables, values);

  constexpr std::int64_t quad = 4;
  const std::vector<Filling>& kinds = rows.front().holes;
  const auto hole = static_cast<std::size_t>(
      std::ranges::find_if(kinds, [](auto& kind) { return kind.in_loop && !is_operand(kind); }) -
      kinds.begin());
  const std::int64_t quads = rows.front().steps / quad;
  const HostArray table(kinds[hole].type, {std::ssize(firsts), quads, blocks.rows, quad});
  for (std::int64_t offset = 0; offset < table.size(); ++offset) {
    const std::int64_t run = offset / quad / blocks.rows;
    const auto& instance =
        rows[static_cast<std::size_t>(run / quads * blocks.rows + offset / quad % blocks.rows)];
    put(table, offset,
        instance.holes[hole].values[static_cast<std::size_t>(run % quads * quad + offset % quad)]);
  }
  values[hole_name(hole)] = subscript(tables.add("coefficients", table),
                                      {block, floor_divide(step, quad), row, step % quad});
  return values;
}

}  // namespace treadle::fixed
