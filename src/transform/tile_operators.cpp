#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/fixed/straight.hpp"
#include "transform/fixed/write_tiles.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/ir/matrix_instruction.hpp"
#include "treadle/transform/fixed_arrays.hpp"

namespace treadle {
namespace {

struct Arguments : OperatorTiling {
  Symbol iname;
};

void check_instruction(const fixed::Column& column, const OperatorTiling& tiling) {
  const MatrixInstruction& instruction = matrix_instruction(tiling.instruction);
  const auto fits = [&](const fixed::Node& node) {
    return node.kind != fixed::Node::Kind::row ||
           (node.type == instruction.operand && std::ranges::all_of(node.operands, [&](auto id) {
              return column.nodes[id].type == node.type;
            }));
  };
  if (instruction.operand != float64 || !std::ranges::all_of(column.nodes, fits)) {
    refuse(column.kernel, "the matrix instruction and all operators must be of float64");
  }
  // A multiple of 8 workers would be taken for the lanes of the instruction.
  if (tiling.lanes != MatrixInstruction::lanes || tiling.lane_tag != "l.0" || tiling.rows == 0 ||
      tiling.prefetch > 0 || tiling.workers % 8 == 0) {
    refuse(column.kernel,
           "a matrix instruction needs 32 lanes on l.0, blocks of rows, no prefetch, and a number "
           "of workers that 8 does not divide");
  }
}

void check_tiling(const Kernel& kernel, const OperatorTiling& tiling) {
  constexpr int most = 4096;
  const auto fits = [](int value, int least) { return least <= value && value <= most; };
  if (!fits(tiling.lanes, 1) || !fits(tiling.columns, 1) || !fits(tiling.workers, 1) ||
      !fits(tiling.rows, 0) || !fits(tiling.pack_from, 0) || !fits(tiling.prefetch, 0)) {
    refuse(kernel, fmt::format("a number of the tiling is too small, or above {}", most));
  }
  if (!fits(tiling.register_columns, 0) ||
      tiling.columns % std::max(tiling.register_columns, 1) != 0) {
    refuse(kernel, "'register_columns' must divide 'columns'");
  }
  if (tiling.lane_tag != "l.0" && tiling.lane_tag != "vec") {
    refuse(kernel, fmt::format("lanes cannot be tagged '{}'", tiling.lane_tag), "use l.0 or vec");
  }
  if (tiling.workers > 1 && (tiling.rows == 0 || tiling.lane_tag != "l.0")) {
    refuse(kernel, "workers share blocks, and are work items", "give 'rows', and tag lanes l.0");
  }
}

Kernel tile(const Kernel& kernel, const Arguments& arguments) {
  check_tiling(kernel, arguments);
  const Symbol iname = whole_loop(kernel, arguments.iname).name;
  fixed::Column column = fixed::read_column(kernel);
  if (!contains(column.loops, iname)) {
    refuse(kernel, fmt::format("an output is written outside the loop '{}'", iname));
  }
  if (!arguments.instruction.empty()) {
    check_instruction(column, arguments);
  }
  std::vector<fixed::Task> tasks(1);
  if (arguments.rows > 0) {
    tasks = fixed::cut_into_tasks(column, arguments);
  } else {
    tasks.front().nodes = fixed::order_straight(column).nodes;
    std::erase_if(tasks.front().nodes, [&](auto id) { return column.nodes[id].is_leaf(); });
  }
  fixed::Phases phases = fixed::group_into_phases(column, tasks, arguments);
  if (arguments.prefetch > 0) {
    Exprs inputs;
    for (const fixed::NodeId id : column.needed()) {
      const fixed::Node& node = column.nodes[id];
      if (node.kind == fixed::Node::Kind::load && mentions(node.expr, iname) &&
          std::ranges::all_of(node.expr->operands, is_quasi_affine)) {
        inputs.push_back(node.expr);
      }
    }
    fixed::add_prefetches(phases.phases, inputs);
  }
  return fixed::write_tiles(column, phases, iname, arguments);
}

const Definition<Arguments> definition{
    "tile_operators",
    Role::schedule,
    "Schedules fixed operators, and the arithmetic between them, on tiles of columns.",
    tile,
    {{"iname", &Arguments::iname, Need::required},
     {"lanes", &Arguments::lanes},
     {"lane_tag", &Arguments::lane_tag},
     {"columns", &Arguments::columns},
     {"register_columns", &Arguments::register_columns},
     {"rows", &Arguments::rows},
     {"workers", &Arguments::workers},
     {"pack_from", &Arguments::pack_from},
     {"prefetch", &Arguments::prefetch},
     {"stream", &Arguments::stream},
     {"instruction", &Arguments::instruction}}};

}  // namespace

Kernel tile_operators(const Kernel& kernel, Symbol iname, const OperatorTiling& tiling) {
  return definition(kernel, {tiling, iname});
}

}  // namespace treadle
