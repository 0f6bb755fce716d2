#pragma once

#include <cstdint>
#include <span>

#include "runtime/argument_room.hpp"
#include "treadle/runtime/executor.hpp"

namespace treadle::runtime {

/// An argument that owns nothing, so that making one allocates nothing. All that it points to must
/// last for the call.
struct Passed {
  [[nodiscard]] static Passed of(Symbol name, const Array& array) {
    return {.name = name,
            .array = &array,
            .offset = array.offset(),
            .dtype = array.dtype(),
            .shape = array.shape(),
            .strides = array.strides(),
            .is_writable = array.is_writable()};
  }
  [[nodiscard]] static Passed of(const Argument& argument) {
    if (const auto* array = std::get_if<Array>(&argument.value)) {
      return of(argument.name, *array);
    }
    return {argument.name, std::get_if<Number>(&argument.value),
            std::get_if<Image>(&argument.value)};
  }

  [[nodiscard]] bool is_array() const { return number == nullptr && image == nullptr; }
  [[nodiscard]] Layout layout() const {
    return {dtype, {shape.begin(), shape.end()}, {strides.begin(), strides.end()}, offset};
  }

  Symbol name;
  const Number* number = nullptr;
  const Image* image = nullptr;
  /// Whose buffer holds the elements. Null for bare host memory, whose address is `offset`.
  const Array* array = nullptr;
  std::int64_t offset = 0;
  DType dtype{};
  std::span<const std::int64_t> shape{};
  std::span<const std::int64_t> strides{};
  bool is_writable = false;
};

struct PassedList : ArgumentRoom<Passed, 32> {
  using ArgumentRoom::ArgumentRoom;
  explicit PassedList(const Arguments& arguments) : ArgumentRoom(arguments.size()) {
    for (const Argument& argument : arguments) {
      add(Passed::of(argument));
    }
  }
};

/// Arguments that keep their arrays alive, bare host memory aside.
[[nodiscard]] Arguments owning(std::span<const Passed> arguments);

/// What a call leaves.
struct Outcome {
  std::shared_ptr<const Plan> plan;  ///< Null if nothing ran.
  std::vector<Array> made{};         ///< The outputs that were not passed.
  Event event{};
};

/// As an `Executor`'s call.
Outcome call(const Kernel& kernel, const CommandQueue& queue, std::span<const Passed> arguments,
             const ExecutorOptions& options);

/// As `call` if an earlier call had arguments like these, none needs a copy and no output has
/// a `sep` axis. Otherwise it does nothing.
[[nodiscard]] Outcome call_again(const Kernel& kernel, const CommandQueue& queue,
                                 std::span<const Passed> arguments, const ExecutorOptions& options);

}  // namespace treadle::runtime
