#include "tune/trial.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "support/format.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/verify/auto_test.hpp"

namespace treadle::tuning {

Arguments with_inputs(const Kernel& kernel, Arguments arguments) {
  HostArguments given;
  for (const Argument& argument : arguments) {
    const auto* number = std::get_if<Number>(&argument.value);
    if (number == nullptr) {
      return arguments;
    }
    given[argument.name] = HostArray(number->dtype(), {}, number->data());
  }
  const Kernel typed = schedule::make_problem(kernel, {}, {}).typed;
  for (const auto& [name, value] : random_arguments(typed, given)) {
    if (typed.variable(name).kind != VariableKind::value) {
      arguments.emplace_back(name, value);
    } else if (!given.contains(name)) {
      arguments.emplace_back(name, Number(value.dtype(), value.data()));
    }
  }
  return arguments;
}

Arguments own_copies(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments) {
  Arguments copies = arguments;
  for (Argument& argument : copies) {
    auto* array = std::get_if<Array>(&argument.value);
    if (array == nullptr) {
      continue;
    }
    const Variable* declared = kernel.find_variable(argument.name);
    if (declared != nullptr && declared->kind == VariableKind::image) {
      argument.value = Image(queue, *array);
    } else if (!array->context().shares_memory_with(queue.context())) {
      *array = to_device(queue, *array);
    } else if (kernel.is_written(argument.name)) {
      const Array copy(queue, array->layout());
      copy.set(*array);
      *array = copy;
    }
  }
  return copies;
}

double time_call(const std::function<void()>& call, const CommandQueue& queue, double duration) {
  const auto time_batch = [&](std::int64_t count) {
    const Stopwatch watch;
    for (std::int64_t k = 0; k < count; ++k) {
      call();
    }
    queue.finish();
    return watch.seconds() / static_cast<double>(count);
  };
  constexpr double batches = 8;
  constexpr double long_call = 0.25;  // Past this, one call is measurement enough.
  const Stopwatch total;
  std::int64_t count = 1;
  std::vector<double> times{time_batch(count)};
  // A batch is long enough that the wait at its end does not count.
  while (times[0] * static_cast<double>(count) < duration / (4 * batches)) {
    count *= 4;
    times[0] = time_batch(count);
  }
  while (total.seconds() < duration || (times.size() < 2 && times[0] < long_call)) {
    times.push_back(time_batch(count));
  }
  const auto middle = times.begin() + (std::ssize(times) - 1) / 2;
  std::ranges::nth_element(times, middle);
  return *middle;
}

Kernel with_steps(const Kernel& kernel, const std::vector<Step>& steps) {
  Kernel result = kernel.rules().empty() || steps.empty() ? kernel : expand_subst(kernel);
  for (const Step& step : steps) {
    result = apply_step(result, step);
  }
  return result;
}

std::string time_text(double seconds) {
  if (seconds >= 1) {
    return fmt::format("{:.3g} s", seconds);
  }
  return seconds >= 1e-3 ? fmt::format("{:.3g} ms", seconds * 1e3)
                         : fmt::format("{:.3g} us", seconds * 1e6);
}

std::string amount_text(double amount, std::string_view unit) {
  constexpr std::array<std::string_view, 6> prefixes{"", "k", "M", "G", "T", "P"};
  std::size_t power = 0;
  for (; amount >= 999.5 && power + 1 < prefixes.size(); ++power) {
    amount /= 1000;
  }
  return fmt::format("{:.3g} {}{}", amount, prefixes[power], unit);
}

}  // namespace treadle::tuning
