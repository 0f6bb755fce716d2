#include "tune/work.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "runtime/executor/plan.hpp"
#include "treadle/analysis/counts.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/reductions.hpp"

namespace treadle::tuning {
namespace {

using Values = std::unordered_map<Symbol, std::int64_t>;

/// The length that is assumed for a loop whose bounds come from data.
constexpr std::int64_t assumed_length = 16;

std::int64_t value_of(const Expr& expr, const Values& values) {
  return evaluate(expr, [&](Symbol name) { return values.at(name); });
}

/// `count` at the sizes. Scalars from data that bound loops from above are `assumed_length`.
double evaluate_count(const Count& count, const Values& values, bool& is_estimate) {
  Sizes sizes(values.begin(), values.end());
  Symbols unknown = count.parameters();
  std::erase_if(unknown, [&](Symbol name) { return !sizes.emplace(name, 0).second; });
  std::int64_t points = count.evaluate(sizes);
  for (const Symbol name : unknown) {
    is_estimate = true;
    sizes[name] = assumed_length;
    if (const std::int64_t more = count.evaluate(sizes); more > points) {
      points = more;
    } else {
      sizes[name] = 0;
    }
  }
  return static_cast<double>(points);
}

/// Roughly how many additions take as long as one such operation.
double weight_of(const Operation& operation) {
  constexpr double quotient = 16;
  constexpr double function = 32;
  constexpr std::array<std::string_view, 8> simple{"func:abs",  "func:fabs", "func:real",
                                                   "func:imag", "func:conj", "func:floor",
                                                   "func:ceil", "func:fma"};
  if (operation.name == "div" || operation.name == "func:sqrt") {
    return operation.dtype.is_integer() ? 1 : quotient;
  }
  return operation.name.starts_with("func:") && std::ranges::count(simple, operation.name) == 0
             ? function
             : 1;
}

void count_operations(const Kernel& kernel, const Values& sizes, Work& work) {
  std::map<Scalar, double> by_type;
  for (const auto& [operation, count] :
       get_op_map(realize_reduction(infer_types(inline_callees(kernel))),
                  {.count_within_subscripts = false})) {
    // A complex sum is two real operations, and a product six.
    const double parts = !operation.dtype.is_complex() ? 1 : operation.name == "add" ? 2 : 6;
    const double operations =
        parts * operation.dtype.lanes * evaluate_count(count, sizes, work.is_estimate);
    by_type[operation.dtype.scalar] += operations;
    work.effort += operations * weight_of(operation);
  }
  double most = 0;
  for (const auto& [scalar, operations] : by_type) {
    work.operations += operations;
    if (operations > most) {
      most = operations;
      work.type = {scalar};
    }
  }
}

std::unordered_map<Symbol, double> array_bytes(const lowered::Program& program,
                                               const Values& sizes) {
  std::unordered_map<Symbol, double> bytes;
  for (const lowered::Storage& temporary : program.temporaries) {
    bytes[temporary.name] = static_cast<double>(
        temporary.type.bytes() *
        (temporary.size.null() ? 1 : std::max<std::int64_t>(value_of(temporary.size, sizes), 0)));
  }
  for (const Variable* argument : program.kernel.arguments()) {
    if (argument->kind == VariableKind::value || program.kernel.users_of(argument->name).empty()) {
      continue;
    }
    auto total = static_cast<double>(argument->dtype.bytes());
    for (std::size_t axis = 0; axis < argument->axes.size(); ++axis) {
      const Expr& extent = argument->axes[axis].extent;
      const Expr known =
          extent.null() ? variable(lowered::extent_parameter(argument->name, axis)) : extent;
      total *= static_cast<double>(std::max<std::int64_t>(value_of(known, sizes), 0));
    }
    bytes[argument->name] = total;
  }
  return bytes;
}

double traffic_of(const lowered::Launch& launch, const std::unordered_map<Symbol, double>& bytes) {
  std::unordered_set<Symbol> read;
  std::unordered_set<Symbol> written;
  const auto note_reads = [&](const Expr& expr) {
    visit(expr, [&](const Expr& part) { read.insert(is_access(part) ? part->name : Symbol()); });
  };
  lowered::visit(launch.body, [&](const lowered::Node& node) {
    if (const auto* assign = std::get_if<lowered::Assign>(&node.kind())) {
      written.insert(base_access(assign->target)->name);
      std::ranges::for_each(base_access(assign->target)->operands, note_reads);
      note_reads(assign->value);
    } else {
      lowered::for_each_expression(node, note_reads);
    }
  });
  double total = 0;
  for (const lowered::Parameter& parameter : launch.parameters) {
    if (const auto size = bytes.find(parameter.name); size != bytes.end()) {
      total += size->second *
               static_cast<double>(read.count(parameter.name) + written.count(parameter.name));
    }
  }
  return total;
}

}  // namespace

Work count_traffic(const BoundCall& call) {
  const runtime::Plan& plan = call.plan();
  const lowered::Program& program = plan.variant->program();
  Work work;
  const std::unordered_map<Symbol, double> bytes = array_bytes(program, plan.sizes);
  for (const auto& [name, size] : bytes) {
    work.footprint += size;
  }
  std::vector<double> traffic;
  for (const lowered::Launch& launch : program.launches) {
    traffic.push_back(traffic_of(launch, bytes));
  }
  Values loops;
  runtime::for_each_start(plan, loops, [&](std::size_t launch) {
    work.bytes += traffic[launch];
    ++work.launches;
  });
  return work;
}

Work count_work(const BoundCall& call) {
  Work work = count_traffic(call);
  count_operations(call.kernel(), call.plan().sizes, work);
  return work;
}

}  // namespace treadle::tuning
