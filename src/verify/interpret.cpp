#include "treadle/verify/interpret.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/format.hpp"
#include "treadle/support/error.hpp"
#include "verify/arguments.hpp"
#include "verify/machine.hpp"

namespace treadle {
namespace {

using verify::Machine;

HostArray copy_of(const HostArray& array) { return {array.dtype(), array.shape(), array.data()}; }

void place_arguments(Machine& machine, const Call& call, const HostArguments& given) {
  for (const CallArgument& argument : call.arguments) {
    HostArray& memory = machine.memory[argument.name];
    if (!argument.is_array) {
      memory = HostArray(argument.value.dtype(), {}, argument.value.data());
    } else if (argument.given < 0) {
      memory = HostArray(argument.layout.dtype, argument.layout.shape);
    } else {
      memory = argument.is_written ? copy_of(given.at(argument.name)) : given.at(argument.name);
    }
    machine.shapes[argument.name] = memory.shape();
  }
}

Shape temporary_shape(const Variable& temporary, const Call& call) {
  Shape shape;
  for (const Axis& axis : temporary.axes) {
    if (axis.extent.null()) {
      throw Error(ErrorCode::shape, fmt::format("temporary '{}' has no shape", temporary.name),
                  "declare it with one");
    }
    shape.push_back(std::max<std::int64_t>(call.evaluate(axis.extent), 0));
  }
  return shape;
}

void place_temporaries(Machine& machine, const Call& call) {
  std::unordered_map<Symbol, HostArray> largest;
  for (const Variable* variable : machine.kernel.variables()) {
    if (variable->is_argument() || !variable->dtype.known()) {
      continue;
    }
    const HostArray& first = variable->initializer;
    const HostArray memory =
        first ? copy_of(first) : HostArray(variable->dtype, temporary_shape(*variable, call));
    machine.memory[variable->name] = memory;
    machine.shapes[variable->name] = memory.shape();
    HostArray& shared = largest[variable->base_storage];
    if (!shared || memory.bytes() > shared.bytes()) {
      shared = memory;
    }
  }
  for (const Variable* variable : machine.kernel.variables()) {
    if (!variable->base_storage.empty()) {
      machine.memory[variable->name] = largest[variable->base_storage];
    }
  }
}

}  // namespace

HostArguments interpret(const Kernel& kernel, const HostArguments& arguments, const Symbols& weak,
                        const std::function<void()>& poll) {
  const Call call = verify::match_host_call(verify::as_first_written(kernel), arguments, weak);
  Machine machine{.kernel = call.kernel, .integers = call.sizes, .poll = poll};
  for (const Loop* loop : machine.kernel.loops()) {
    machine.integers[loop->name] = 0;
  }
  machine.exchanges = verify::find_exchanges(machine.kernel, kernel);
  place_arguments(machine, call, arguments);
  place_temporaries(machine, call);
  verify::compile_statements(machine)();
  HostArguments outputs;
  for (const CallArgument& argument : call.arguments) {
    if (argument.is_output) {
      outputs[argument.name] = machine.memory[argument.name];
    }
  }
  return outputs;
}

}  // namespace treadle
