#include "runtime/executor/plans.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "runtime/driver.hpp"

namespace treadle::runtime {
namespace {

/// All that a call's plan depends on.
class Signature {
 public:
  Signature(const Plans& plans, const Plans::Request& request) : words_(length_for(request)) {
    const Driver& driver = *request.queue.stream()->context.driver();
    words_.add(static_cast<std::int64_t>(2 * driver.id) + (request.auto_schedule ? 1 : 0));
    for (const Passed& argument : request.arguments) {
      words_.add(static_cast<std::int64_t>(argument.name.hash()));
      if (argument.number != nullptr) {
        add_number(*argument.number, plans.use_of(argument.name));
      } else if (argument.image != nullptr) {
        add_image(*argument.image);
      } else {
        words_.add(std::ssize(argument.shape));
        add_type(argument.dtype);
        add_all(argument.shape);
        add_all(argument.strides);
        words_.add(driver.device.backend() == Backend::opencl ? argument.offset : 0);
      }
    }
  }

  [[nodiscard]] std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.begin()), words_.size() * sizeof(std::int64_t)};
  }

 private:
  static std::size_t length_for(const Plans::Request& request) {
    constexpr std::size_t most_besides_axes = 7;
    std::size_t length = 1;
    for (const Passed& argument : request.arguments) {
      length += most_besides_axes + 2 * argument.shape.size();
    }
    return length;
  }

  void add_all(std::span<const std::int64_t> words) {
    for (const std::int64_t word : words) {
      words_.add(word);
    }
  }

  void add_type(DType type) {
    words_.add(static_cast<std::int64_t>(type.scalar) + (std::int64_t{type.lanes} << 8));
    if (type.is_record()) {
      words_.add(reinterpret_cast<std::intptr_t>(type.record));
    }
  }

  void add_number(const Number& number, Plans::Use use) {
    const DType type = number.dtype();
    words_.add(number.is_weak() ? -1 : -2);
    add_type(type);
    if (use.is_size && (type.is_integer() || !use.is_untyped) && type.bytes() <= 8) {
      std::memcpy(&words_.add(0), number.data(), static_cast<std::size_t>(type.bytes()));
    } else if (use.is_untyped && number.is_weak() && type == int64) {
      // The types that can hold it follow from its sign and its bits.
      const std::int64_t value = number.to_integer();
      const auto bits =
          static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value < 0 ? ~value : value)));
      words_.add(std::int64_t{value < 0 ? -1 : 1} * (1 + bits / 8 + (bits + 7) / 8));
    }
  }

  void add_image(const Image& image) {
    words_.add(-2 - std::ssize(image.shape()));
    words_.add(static_cast<std::int64_t>(image.format().channel_order));
    words_.add(static_cast<std::int64_t>(image.format().channel_data_type));
    add_all(image.shape());
  }

  ArgumentRoom<std::int64_t, 512> words_;
};

/// What a plan asks of a given array that its signature does not tell.
struct Access {
  std::size_t given = 0;
  Layout::Range reach;  ///< From the first element.
  std::int64_t alignment = 1;
  bool is_written = false;
};

/// The bytes of an array. On OpenCL, each memory object has addresses of its own.
struct Extent {
  const void* space = nullptr;
  std::intptr_t first = 0;
  std::intptr_t last = 0;
  bool is_written = false;

  [[nodiscard]] bool clashes_with(const Extent& other) const {
    return (is_written || other.is_written) && space == other.space && first < other.last &&
           other.first < last;
  }
};

std::vector<Access> accesses_of(const Plans& plans, const Plan& plan,
                                std::span<const Passed> arguments) {
  std::vector<Access> accesses;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    if (const Passed& array = arguments[k]; array.is_array()) {
      const auto demand = std::ranges::find(plan.demands, k, &Plan::Demand::given);
      accesses.push_back(
          {k, array.layout().range(),
           demand != plan.demands.end() ? demand->alignment : least_alignment(array.dtype),
           plans.use_of(array.name).is_written});
      accesses.back().reach.first -= array.offset;
      accesses.back().reach.last -= array.offset;
    }
  }
  return accesses;
}

bool are_met(const std::vector<Access>& accesses, const Plans::Request& request) {
  const Driver& driver = *request.queue.stream()->context.driver();
  const bool is_opaque = driver.device.backend() == Backend::opencl;
  ArgumentRoom<Extent> extents(accesses.size());
  for (const Access& access : accesses) {
    const Passed& array = request.arguments[access.given];
    const Memory* memory = array.array != nullptr ? array.array->buffer().memory().get() : nullptr;
    const void* handle = memory != nullptr ? memory->handle : nullptr;
    const std::intptr_t address =
        (is_opaque ? 0 : reinterpret_cast<std::intptr_t>(handle)) + array.offset;
    const Extent extent{is_opaque ? handle : nullptr, address + access.reach.first,
                        address + access.reach.last, access.is_written};
    const auto clashes = [&](const Extent& other) { return extent.clashes_with(other); };
    if ((memory != nullptr ? memory->context.driver()->handle : nullptr) != driver.handle ||
        address % access.alignment != 0 || (access.is_written && !array.is_writable) ||
        std::ranges::any_of(extents, clashes)) {
      return false;
    }
    extents.add(extent);
  }
  return true;
}

}  // namespace

struct Plans::Known : Plan {
  std::string signature{};
  std::vector<Access> accesses{};
};

Plans& Plans::of(const Kernel& kernel) {
  auto& plans = kernel.attachment<Plans>();
  std::call_once(plans.prepared_, [&] {
    const std::vector<ArgumentUse>& uses = argument_uses(kernel);
    for (std::size_t k = 0; k < uses.size(); ++k) {
      const Variable& argument = *kernel.arguments()[k];
      plans.uses_[argument.name] = {uses[k].is_written, uses[k].is_size,
                                    argument.kind == VariableKind::image, !argument.dtype.known()};
    }
  });
  return plans;
}

Plans::Use Plans::use_of(Symbol name) const {
  const auto found = uses_.find(name);
  return found == uses_.end() ? Use{} : found->second;
}

std::shared_ptr<const Plans::Known> Plans::find(std::string_view signature) {
  const std::scoped_lock lock(mutex_);
  if (latest_ == nullptr || latest_->first != signature) {
    const auto found = known_.find(signature);
    if (found == known_.end()) {
      return nullptr;
    }
    latest_ = &*found;
  }
  return latest_->second;
}

std::shared_ptr<const Plan> Plans::find_or_make(const Request& request,
                                                const std::function<Plan()>& make) {
  constexpr std::size_t most_plans = 512;
  const Signature signature(*this, request);
  if (auto known = find(signature.bytes())) {
    return known;
  }
  auto made = std::make_shared<Known>(Known{make(), std::string(signature.bytes())});
  made->accesses = accesses_of(*this, *made, request.arguments);
  Table dropped;
  const std::scoped_lock lock(mutex_);
  // Making a plan again takes microseconds: the compiled code is kept elsewhere.
  if (known_.size() >= most_plans) {
    dropped.swap(known_);
  }
  latest_ = &*known_.emplace(made->signature, made).first;
  return made;
}

std::shared_ptr<const Plan> Plans::find_ready(const Request& request) {
  std::shared_ptr<const Known> known;
  return find_ready(request, known) != nullptr ? std::move(known) : nullptr;
}

const Plan* Plans::find_ready(const Request& request, std::shared_ptr<const Known>& latest) {
  if (const Signature signature(*this, request);
      !latest || latest->signature != signature.bytes()) {
    latest = find(signature.bytes());
  }
  const bool is_ready = latest && latest->variant && !latest->has_separate_outputs &&
                        are_met(latest->accesses, request);
  return is_ready ? latest.get() : nullptr;
}

}  // namespace treadle::runtime
