#include "treadle/runtime/executor.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/executor/overlap.hpp"
#include "runtime/executor/plans.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime {

/// A plan, and the copies that stand in for the arguments which it cannot use where they lie.
struct Prepared {
  struct Transfer {
    std::size_t given = 0;
    bool is_written = false;
  };
  std::shared_ptr<const Plan> plan;
  Arguments staged{};  ///< All the arguments; empty if there is no transfer.
  std::vector<Transfer> transfers{};
  std::vector<Array> made{};  ///< The outputs that are not given.
};

}  // namespace runtime

namespace {

using runtime::Outcome;
using runtime::Passed;
using runtime::PassedList;
using runtime::Plan;
using runtime::Plans;
using runtime::Prepared;

class LongWork {
 public:
  LongWork(const ExecutorOptions& options, bool is_long)
      : end_(is_long ? options.end_long_work : nullptr),
        state_(end_ != nullptr ? options.begin_long_work() : nullptr) {}
  LongWork(const LongWork&) = delete;
  LongWork& operator=(const LongWork&) = delete;
  ~LongWork() {
    if (end_ != nullptr) {
      end_(state_);
    }
  }

 private:
  void (*end_)(void*);
  void* state_;
};

bool is_aligned(const Array& array, std::int64_t alignment) {
  return reinterpret_cast<std::intptr_t>(array.address()) % alignment == 0;
}

/// Whether a kernel on `queue` can address the elements where they are.
bool is_addressable(const Array& array, const CommandQueue& queue) {
  const DType type = array.dtype();
  const std::int64_t bytes = type.bytes();
  const auto is_whole = [&](std::int64_t offset) { return offset % bytes == 0; };
  return array.context().shares_memory_with(queue.context()) &&
         std::ranges::all_of(array.strides(), is_whole) &&
         (queue.backend() == Backend::opencl ? is_whole(array.offset())
                                             : is_aligned(array, runtime::least_alignment(type)));
}

class Preparer {
 public:
  Preparer(const Kernel& kernel, Plans& plans, const ExecutorOptions& options,
           const CommandQueue& queue, const Arguments& arguments)
      : kernel_(kernel), plans_(plans), options_(options), queue_(queue), given_(arguments) {}

  Prepared run() {
    for (std::size_t k = 0; k < given_.size(); ++k) {
      if (const auto* array = std::get_if<Array>(&given_[k].value)) {
        admit(k, *array);
      }
    }
    for (std::size_t k = 0; k < given_.size(); ++k) {
      if (array_at(k) != nullptr && plans_.use_of(given_[k].name).is_written) {
        separate_from_others(k);
      }
    }
    do {
      find_plan();
    } while (meet_demands());
    prepared_.made = runtime::make_outputs(*prepared_.plan, queue_);
    return std::move(prepared_);
  }

 private:
  [[nodiscard]] const Arguments& present() const {
    return prepared_.staged.empty() ? given_ : prepared_.staged;
  }
  [[nodiscard]] const Array* array_at(std::size_t k) const {
    return std::get_if<Array>(&present()[k].value);
  }

  [[noreturn]] void refuse(const std::string& problem, std::string help) const {
    throw Error(ErrorCode::argument_value, fmt::format("kernel '{}': {}", kernel_.name(), problem),
                std::move(help));
  }

  template <class Copy>
  void stage(std::size_t k, Copy copy) {
    if (prepared_.staged.empty()) {
      prepared_.staged = given_;
    }
    prepared_.staged[k].value = std::move(copy);
    if (std::ranges::count(prepared_.transfers, k, &Prepared::Transfer::given) == 0) {
      prepared_.transfers.push_back({k, plans_.use_of(given_[k].name).is_written});
    }
  }

  void admit(std::size_t k, const Array& array) {
    const Plans::Use use = plans_.use_of(given_[k].name);
    if (use.is_written && !array.is_writable()) {
      refuse(fmt::format("argument '{}' is written, but its array is read-only", given_[k].name),
             "pass a copy that can be written, in the machine's byte order");
    }
    if (use.is_image) {
      stage(k, Image(queue_.context(), ImageFormat::of(array.dtype()), array.shape(),
                     MemoryAccess::read_write));
    } else if (!is_addressable(array, queue_)) {
      stage(k, empty_like(array));
    }
  }

  [[nodiscard]] Array empty_like(const Array& array) const {
    const Layout& layout = array.layout();
    const bool by_columns = !layout.is_contiguous() && layout.is_contiguous(Order::column_major);
    return {queue_, array.shape(), array.dtype(),
            by_columns ? Order::column_major : Order::row_major};
  }

  void separate_from_others(std::size_t written) {
    const auto& target = std::get<Array>(given_[written].value);
    for (std::size_t k = 0; k < given_.size(); ++k) {
      const auto* other = std::get_if<Array>(&given_[k].value);
      if (k == written || other == nullptr || !runtime::may_share_elements(target, *other)) {
        continue;
      }
      if (plans_.use_of(given_[k].name).is_written) {
        refuse(fmt::format("arguments '{}' and '{}' are both written, and overlap",
                           given_[written].name, given_[k].name),
               "give each its own array");
      }
      if (array_at(k) != nullptr && array_at(k)->buffer() == other->buffer()) {
        stage(k, empty_like(*other));
      }
    }
  }

  void find_plan() {
    const PassedList passed(present());
    prepared_.plan = plans_.find_or_make({queue_, passed, options_.auto_schedule}, [&] {
      const LongWork work(options_, true);
      return runtime::make_plan(kernel_, queue_, present(), options_.auto_schedule);
    });
  }

  /// Returns whether an argument was replaced, so that another plan is needed.
  bool meet_demands() {
    bool replaced = false;
    for (const Plan::Demand& demand : prepared_.plan->demands) {
      const Array& array = *array_at(demand.given);
      if (demand.alignment > 0 && (array.size() == 0 || is_aligned(array, demand.alignment))) {
        continue;
      }
      stage(demand.given, aligned_array(demand, array));
      replaced = true;
    }
    return replaced;
  }

  [[nodiscard]] Array aligned_array(const Plan::Demand& demand, const Array& model) const {
    Layout layout = demand.layout.shape == model.shape()
                        ? demand.layout
                        : Layout::dense(model.dtype(), model.shape());
    const std::int64_t alignment = std::max<std::int64_t>(demand.alignment, 1);
    const Layout::Range range = layout.range();
    const Array room(queue_, {range.last - range.first + alignment}, uint8);
    const std::int64_t first = reinterpret_cast<std::intptr_t>(room.address()) - range.first;
    layout.offset = room.offset() - range.first + (alignment - first % alignment) % alignment;
    return {queue_, room.buffer(), std::move(layout)};
  }

  const Kernel& kernel_;
  Plans& plans_;
  const ExecutorOptions& options_;
  const CommandQueue& queue_;
  const Arguments& given_;
  Prepared prepared_;
};

std::span<std::byte> bytes_of(const HostArray& array) {
  return {array.data(), static_cast<std::size_t>(array.bytes())};
}

Event execute(const Prepared& prepared, const CommandQueue& queue, const Arguments& given) {
  for (const Prepared::Transfer& transfer : prepared.transfers) {
    const auto& array = std::get<Array>(given[transfer.given].value);
    const auto& copy = prepared.staged[transfer.given].value;
    if (const auto* image = std::get_if<Image>(&copy)) {
      enqueue_copy(queue, *image, bytes_of(array.get()));
    } else {
      std::get<Array>(copy).set(array);
    }
  }
  const PassedList passed(prepared.transfers.empty() ? given : prepared.staged);
  Event event = runtime::run_plan(*prepared.plan, queue, passed, prepared.made);
  for (const Prepared::Transfer& transfer : prepared.transfers) {
    if (!transfer.is_written) {
      continue;
    }
    const auto& array = std::get<Array>(given[transfer.given].value);
    const auto& copy = prepared.staged[transfer.given].value;
    if (const auto* image = std::get_if<Image>(&copy)) {
      const HostArray pixels(array.dtype(), array.shape());
      enqueue_copy(queue, bytes_of(pixels), *image);
      array.set(pixels);
    } else {
      array.set(std::get<Array>(copy));
    }
  }
  return event;
}

Outcome call_afresh(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments,
                    const ExecutorOptions& options) {
  Prepared prepared = Preparer(kernel, Plans::of(kernel), options, queue, arguments).run();
  const LongWork work(options, prepared.plan->is_long || !prepared.transfers.empty());
  Event event = execute(prepared, queue, arguments);
  return {std::move(prepared.plan), std::move(prepared.made), std::move(event)};
}

Outcome call_if_ready(Plans& plans, const CommandQueue& queue, std::span<const Passed> arguments,
                      const ExecutorOptions& options) {
  Outcome outcome{plans.find_ready({queue, arguments, options.auto_schedule})};
  if (outcome.plan) {
    outcome.made = runtime::make_outputs(*outcome.plan, queue);
    const LongWork work(options, outcome.plan->is_long);
    outcome.event = runtime::run_plan(*outcome.plan, queue, arguments, outcome.made);
  }
  return outcome;
}

Argument to_argument(const Passed& argument) {
  if (!argument.is_array()) {
    return argument.number != nullptr ? Argument(argument.name, *argument.number)
                                      : Argument(argument.name, *argument.image);
  }
  if (argument.array != nullptr) {
    return {argument.name, argument.array->with_layout(argument.layout())};
  }
  return {argument.name,
          Array::view(reinterpret_cast<void*>(argument.offset),  // NOLINT(*-int-to-ptr)
                      argument.layout(), {},
                      argument.is_writable ? MemoryAccess::read_write : MemoryAccess::read_only)};
}

Results results_of(Outcome outcome, const Arguments& arguments) {
  Results results{std::move(outcome.event), {}};
  results.outputs.reserve(outcome.plan->outputs.size());
  auto made = outcome.made.begin();
  for (const Plan::Output& output : outcome.plan->outputs) {
    if (output.given < 0) {
      results.outputs.emplace_back(output.name, std::move(*made++));
    } else if (const auto* given = std::get_if<Array>(&arguments[output.given].value)) {
      results.outputs.emplace_back(output.name, *given);
    }
  }
  return results;
}

}  // namespace

Arguments runtime::owning(std::span<const Passed> arguments) {
  Arguments owned;
  std::ranges::transform(arguments, std::back_inserter(owned), to_argument);
  return owned;
}

Outcome runtime::call_again(const Kernel& kernel, const CommandQueue& queue,
                            std::span<const Passed> arguments, const ExecutorOptions& options) {
  return call_if_ready(Plans::of(kernel), queue, arguments, options);
}

Outcome runtime::call(const Kernel& kernel, const CommandQueue& queue,
                      std::span<const Passed> arguments, const ExecutorOptions& options) {
  Outcome outcome = call_again(kernel, queue, arguments, options);
  if (!outcome.plan) {
    outcome = call_afresh(kernel, queue, owning(arguments), options);
  }
  return outcome;
}

std::optional<Array> runtime::Caller::operator()(const CommandQueue& queue,
                                                 std::span<const Passed> arguments,
                                                 const ExecutorOptions& options) {
  const Plan* plan = plans_->find_ready({queue, arguments, options.auto_schedule}, latest_);
  if (plan == nullptr) {
    std::vector<Array> made = call_afresh(kernel_, queue, owning(arguments), options).made;
    return made.empty() ? std::nullopt : std::optional(std::move(made[0]));
  }
  const LongWork work(options, plan->is_long);
  if (plan->outputs[0].given >= 0) {
    start_plan(*plan, queue, arguments, {});
    return std::nullopt;
  }
  std::optional<Array> made(std::in_place, queue, plan->outputs[0].layout);
  ready_output(plan->outputs[0], *made);
  start_plan(*plan, queue, arguments, {&*made, 1});
  return made;
}

const Array& Results::operator[](Symbol name) const {
  std::vector<std::string> valid;
  for (const auto& [output, array] : outputs) {
    if (output == name) {
      return array;
    }
    valid.push_back(output.str());
  }
  throw Error(ErrorCode::unknown_argument, fmt::format("the call has no output '{}'", name),
              suggest(name.str(), valid));
}

BoundCall::BoundCall(CommandQueue queue, std::shared_ptr<const Prepared> prepared,
                     Arguments arguments)
    : queue_(std::move(queue)),
      prepared_(std::move(prepared)),
      arguments_(std::move(arguments)),
      results_(results_of({prepared_->plan, prepared_->made}, arguments_)) {}

Event BoundCall::operator()() const { return execute(*prepared_, queue_, arguments_); }

const Plan& BoundCall::plan() const { return *prepared_->plan; }

const Kernel& BoundCall::kernel() const { return prepared_->plan->variant->kernel(); }

const std::string& BoundCall::source() const { return prepared_->plan->variant->source().text; }

Executor::Executor(Kernel kernel, const ExecutorOptions& options)
    : kernel_(std::move(kernel)), options_(options), plans_(&Plans::of(kernel_)) {}

Results Executor::operator()(const CommandQueue& queue, const Arguments& arguments) const {
  Outcome outcome = call_if_ready(*plans_, queue, PassedList(arguments), options_);
  return results_of(
      outcome.plan ? std::move(outcome) : call_afresh(kernel_, queue, arguments, options_),
      arguments);
}

BoundCall Executor::bind(const CommandQueue& queue, Arguments arguments) const {
  auto prepared = std::make_shared<const Prepared>(
      Preparer(kernel_, *plans_, options_, queue, arguments).run());
  return {queue, std::move(prepared), std::move(arguments)};
}

Results run(const Kernel& kernel, const CommandQueue& queue, const Arguments& arguments) {
  return Executor(kernel)(queue, arguments);
}

}  // namespace treadle
