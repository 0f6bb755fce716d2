#include <memory>
#include <utility>

#include "runtime/executor/plan.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::runtime {
namespace {

std::int64_t value_of(Symbol name, const Plan& plan, const LoopValues& loops) {
  for (const LoopValues* values : {&loops, &plan.sizes}) {
    if (const auto found = values->find(name); found != values->end()) {
      return found->second;
    }
  }
  throw Error(ErrorCode::unsupported,
              fmt::format("'{}' decides which launches run, but is no integer argument", name),
              "move the condition or the loop inside the global barriers");
}

void run_block(const lowered::Block& block, const Plan& plan, LoopValues& loops,
               const std::function<void(std::size_t)>& start) {
  const auto value = [&](const Expr& expr) {
    return evaluate(expr, [&](Symbol name) { return value_of(name, plan, loops); });
  };
  for (const lowered::Node& node : block) {
    if (const auto* launch = std::get_if<lowered::Start>(&node.kind())) {
      start(launch->index);
    } else if (const auto* branch = std::get_if<lowered::If>(&node.kind())) {
      run_block(value(branch->condition) != 0 ? branch->then_body : branch->else_body, plan, loops,
                start);
    } else {
      const auto& loop = std::get<lowered::For>(node.kind());
      const std::int64_t end = value(loop.end);
      for (std::int64_t index = value(loop.begin); index < end; index += loop.step) {
        loops[loop.iname] = index;
        run_block(loop.body, plan, loops, start);
      }
    }
  }
}

/// One run of a plan.
class Run {
 public:
  Run(const Plan& plan, const CommandQueue& queue, std::span<const Passed> arguments,
      std::span<const Array> made)
      : plan_(plan),
        queue_(queue),
        arguments_(arguments),
        made_(made),
        converted_(plan.conversions.size()) {
    for (const Plan::Conversion& conversion : plan.conversions) {
      convert(conversion);
    }
    temporaries_.reserve(plan.temporaries.size());
    for (const Plan::Temporary& temporary : plan.temporaries) {
      temporaries_.push_back(provide(temporary));
    }
    loop_arguments_.resize(plan.host_loops.size());
  }

  void start() {
    for_each_start(plan_, loops_, [this](std::size_t index) { launch(index); });
  }

  [[nodiscard]] Event event() const {
    return has_launched_ ? Event(queue_.stream(), last_, first_) : queue_.marker();
  }

 private:
  void convert(const Plan::Conversion& conversion) {
    try {
      converted_.add(arguments_[conversion.given].number->as(conversion.type));
    } catch (const Error& error) {
      throw Error(error.code(),
                  fmt::format("kernel '{}': argument '{}': {}", plan_.variant->kernel().name(),
                              conversion.name, error.diagnostic().message));
    }
  }

  [[nodiscard]] Buffer provide(const Plan::Temporary& temporary) const {
    if (temporary.initial && temporary.read_only) {
      return temporary.initial;
    }
    Buffer buffer = MemoryPool::of(queue_.context()).allocate(temporary.bytes);
    if (temporary.initial) {
      enqueue_copy(queue_, buffer, temporary.initial);
    }
    return buffer;
  }

  [[nodiscard]] LaunchArgument memory(const Array* array, std::int64_t offset) const {
    return LaunchArgument::memory(array != nullptr ? array->buffer() : absent_,
                                  plan_.passes_offsets ? 0 : offset);
  }

  LaunchArgument argument_for(const Slot& slot) {
    const auto value = [](const Number& number) {
      return LaunchArgument::value(number.data(), number.dtype().bytes());
    };
    switch (slot.kind) {
      case Slot::Kind::constant:
        return value(plan_.constants[slot.index]);
      case Slot::Kind::converted:
        return value(converted_[slot.index]);
      case Slot::Kind::host_loop: {
        const auto& [name, type] = plan_.host_loops[slot.index];
        return value(loop_arguments_[slot.index] = Number(loops_[name]).as(type));
      }
      case Slot::Kind::given: {
        const Passed& given = arguments_[slot.index];
        return given.is_array() ? memory(given.array, given.offset)
                                : LaunchArgument::image(*given.image);
      }
      case Slot::Kind::written_image:
        return LaunchArgument::written_image(*arguments_[slot.index].image);
      case Slot::Kind::output:
        return memory(&made_[slot.index], made_[slot.index].offset());
      case Slot::Kind::temporary:
        return LaunchArgument::memory(temporaries_[slot.index]);
      case Slot::Kind::absent:
        break;
    }
    return LaunchArgument::memory(absent_);
  }

  void launch(std::size_t index) {
    const Variant& variant = *plan_.variant;
    const PlannedLaunch& planned = plan_.launches[index];
    ArgumentRoom<LaunchArgument> arguments(planned.slots.size());
    for (const Slot& slot : planned.slots) {
      arguments.add(argument_for(slot));
    }
    const Grid grid = planned.grid_varies
                          ? grid_of(variant.program().launches[index],
                                    [&](Symbol name) { return value_of(name, plan_, loops_); })
                          : planned.grid;
    last_ = variant.function(index).enqueue(queue_, grid, arguments,
                                            planned.can_fault ? variant.faults() : no_faults_);
    if (!std::exchange(has_launched_, true)) {
      first_ = last_;
    }
  }

  const Plan& plan_;
  const CommandQueue& queue_;
  std::span<const Passed> arguments_;
  std::span<const Array> made_;
  ArgumentRoom<Number, 16> converted_;
  std::vector<Number> loop_arguments_;
  std::vector<Buffer> temporaries_;
  LoopValues loops_;
  const Buffer absent_;
  const FaultMessages no_faults_;
  bool has_launched_ = false;
  std::shared_ptr<Marker> first_;
  std::shared_ptr<Marker> last_;
};

}  // namespace

void for_each_start(const Plan& plan, LoopValues& loops,
                    const std::function<void(std::size_t)>& start) {
  run_block(plan.variant->program().host, plan, loops, start);
}

Grid grid_of(const lowered::Launch& launch, const std::function<std::int64_t(Symbol)>& value_of) {
  Grid grid{.group_size = launch.group_size};
  for (std::size_t axis = 0; axis < grid.groups.size(); ++axis) {
    if (!launch.groups[axis].null()) {
      grid.groups[axis] = evaluate(launch.groups[axis], value_of);
    }
  }
  if (!launch.work.null()) {
    grid.work = evaluate(launch.work, value_of);
  }
  return grid;
}

void ready_output(const Plan::Output& output, const Array& array) {
  if (output.starts_as_zeros && array.size() > 0) {
    const std::array<std::byte, 1> zero{};
    enqueue_fill_buffer(array.queue(), array.buffer(), zero, 0, array.layout().range().last);
  }
}

std::vector<Array> make_outputs(const Plan& plan, const CommandQueue& queue) {
  std::vector<Array> made;
  for (const Plan::Output& output : plan.outputs) {
    if (output.given < 0) {
      made.reserve(plan.outputs.size());
      ready_output(output, made.emplace_back(queue, output.layout));
    }
  }
  return made;
}

void start_plan(const Plan& plan, const CommandQueue& queue, std::span<const Passed> arguments,
                std::span<const Array> made) {
  Run(plan, queue, arguments, made).start();
}

Event run_plan(const Plan& plan, const CommandQueue& queue, std::span<const Passed> arguments,
               std::span<const Array> made) {
  Run run(plan, queue, arguments, made);
  run.start();
  return run.event();
}

}  // namespace treadle::runtime
