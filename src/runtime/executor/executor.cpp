#include "treadle/runtime/executor.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "runtime/executor/overlap.hpp"
#include "runtime/executor/plan.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace runtime {

/// The plans of one kernel, by the calls they were made for.
class Plans {
 public:
  struct Use {
    bool is_written = false;
    bool is_size = false;
    bool is_image = false;
    bool is_untyped = false;
  };
  using Signature = std::vector<std::int64_t>;

  void prepare(const Kernel& kernel) {
    std::call_once(prepared_, [&] {
      const std::vector<ArgumentUse>& uses = argument_uses(kernel);
      for (std::size_t k = 0; k < uses.size(); ++k) {
        const Variable& argument = *kernel.arguments()[k];
        uses_[argument.name] = {uses[k].is_written, uses[k].is_size,
                                argument.kind == VariableKind::image, !argument.dtype.known()};
      }
    });
  }

  [[nodiscard]] Use use_of(Symbol name) const {
    const auto found = uses_.find(name);
    return found == uses_.end() ? Use{} : found->second;
  }

  [[nodiscard]] std::shared_ptr<const Plan> find(const Signature& signature) {
    const std::scoped_lock lock(mutex_);
    const auto found = plans_.find(signature);
    return found == plans_.end() ? nullptr : found->second;
  }

  void add(const Signature& signature, std::shared_ptr<const Plan> plan) {
    const std::scoped_lock lock(mutex_);
    // Making a plan again takes microseconds: the compiled code is kept elsewhere.
    if (plans_.size() >= most_plans) {
      plans_.clear();
    }
    plans_[signature] = std::move(plan);
  }

 private:
  static constexpr std::size_t most_plans = 512;
  struct Hash {
    std::size_t operator()(const Signature& words) const {
      return std::hash<std::string_view>{}(
          {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(std::int64_t)});
    }
  };

  std::once_flag prepared_;
  std::unordered_map<Symbol, Use> uses_;
  std::mutex mutex_;
  std::unordered_map<Signature, std::shared_ptr<const Plan>, Hash> plans_;
};

/// A plan, and the copies that stand in for the arguments which it cannot use where they lie.
struct Prepared {
  struct Transfer {
    std::size_t given = 0;
    bool is_written = false;
  };
  std::shared_ptr<const Plan> plan;
  Arguments staged{};  ///< All the arguments; empty if there is no transfer.
  std::vector<Transfer> transfers{};
};

}  // namespace runtime

namespace {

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
         (queue.backend() == Backend::opencl
              ? is_whole(array.offset())
              : type.is_record() || is_aligned(array, type.element().real_part().bytes()));
}

void append_type(Plans::Signature& signature, DType type) {
  signature.push_back(static_cast<std::int64_t>(type.scalar) + (std::int64_t{type.lanes} << 8));
  if (type.is_record()) {
    signature.push_back(reinterpret_cast<std::intptr_t>(type.record));
  }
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
      stage(k, Image(queue_, array));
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

  void append(Plans::Signature& signature, const Argument& argument) const {
    signature.push_back(static_cast<std::int64_t>(argument.name.hash()));
    if (const auto* number = std::get_if<Number>(&argument.value)) {
      const DType type = number->dtype();
      const Plans::Use use = plans_.use_of(argument.name);
      signature.push_back(number->is_weak() ? -1 : -2);
      append_type(signature, type);
      if (use.is_size && (type.is_integer() || !use.is_untyped) && type.bytes() <= 8) {
        std::memcpy(&signature.emplace_back(0), number->data(),
                    static_cast<std::size_t>(type.bytes()));
      } else if (use.is_untyped && number->is_weak() && type == int64) {
        // The types that can hold it follow from its sign and its bits.
        const std::int64_t value = number->to_integer();
        const auto bits = static_cast<int>(
            std::bit_width(static_cast<std::uint64_t>(value < 0 ? ~value : value)));
        signature.push_back(std::int64_t{value < 0 ? -1 : 1} * (1 + bits / 8 + (bits + 7) / 8));
      }
    } else if (const auto* array = std::get_if<Array>(&argument.value)) {
      signature.push_back(static_cast<std::int64_t>(array->ndim()));
      append_type(signature, array->dtype());
      signature.insert(signature.end(), array->shape().begin(), array->shape().end());
      signature.insert(signature.end(), array->strides().begin(), array->strides().end());
      signature.push_back(queue_.backend() == Backend::opencl ? array->offset() : 0);
    } else {
      const auto& image = std::get<Image>(argument.value);
      signature.push_back(-2 - std::ssize(image.shape()));
      signature.push_back(static_cast<std::int64_t>(image.format().channel_order));
      signature.push_back(static_cast<std::int64_t>(image.format().channel_data_type));
      signature.insert(signature.end(), image.shape().begin(), image.shape().end());
    }
  }

  void find_plan() {
    Plans::Signature signature;
    signature.reserve(2 + 10 * given_.size());
    signature.push_back(static_cast<std::int64_t>(queue_.context().id()));
    signature.push_back(options_.auto_schedule ? 1 : 0);
    for (const Argument& argument : present()) {
      append(signature, argument);
    }
    prepared_.plan = plans_.find(signature);
    if (!prepared_.plan) {
      const LongWork work(options_, true);
      prepared_.plan = std::make_shared<const Plan>(
          runtime::make_plan(kernel_, queue_, present(), options_.auto_schedule));
      plans_.add(signature, prepared_.plan);
    }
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

Event execute(const Prepared& prepared, const CommandQueue& queue, const Arguments& given,
              const Results& results) {
  if (prepared.transfers.empty()) {
    return runtime::run_plan(*prepared.plan, queue, given, results);
  }
  for (const Prepared::Transfer& transfer : prepared.transfers) {
    if (const auto* copy = std::get_if<Array>(&prepared.staged[transfer.given].value)) {
      copy->set(std::get<Array>(given[transfer.given].value));
    }
  }
  Event event = runtime::run_plan(*prepared.plan, queue, prepared.staged, results);
  for (const Prepared::Transfer& transfer : prepared.transfers) {
    const auto* copy = std::get_if<Array>(&prepared.staged[transfer.given].value);
    if (transfer.is_written && copy != nullptr) {
      std::get<Array>(given[transfer.given].value).set(*copy);
    }
  }
  return event;
}

}  // namespace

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
      results_(runtime::make_outputs(*prepared_->plan, queue_, arguments_)) {}

Event BoundCall::operator()() const { return execute(*prepared_, queue_, arguments_, results_); }

const Plan& BoundCall::plan() const { return *prepared_->plan; }

const Kernel& BoundCall::kernel() const { return prepared_->plan->variant->kernel(); }

const std::string& BoundCall::source() const { return prepared_->plan->variant->source().text; }

Executor::Executor(Kernel kernel, const ExecutorOptions& options)
    : kernel_(std::move(kernel)), options_(options), plans_(&kernel_.attachment<Plans>()) {
  plans_->prepare(kernel_);
}

Results Executor::operator()(const CommandQueue& queue, const Arguments& arguments) const {
  const Prepared prepared = Preparer(kernel_, *plans_, options_, queue, arguments).run();
  Results results = runtime::make_outputs(*prepared.plan, queue, arguments);
  const LongWork work(options_, prepared.plan->is_long || !prepared.transfers.empty());
  results.event = execute(prepared, queue, arguments, results);
  return results;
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
