#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/executor/plan.hpp"
#include "support/spin_lock.hpp"

namespace treadle::runtime {

/// The plans of one kernel, by the calls they were made for.
class Plans {
 public:
  struct Use {
    bool is_written = false;
    bool is_size = false;
    bool is_image = false;
    bool is_untyped = false;
  };
  struct Request {
    const CommandQueue& queue;
    std::span<const Passed> arguments;
    bool auto_schedule = true;
  };

  /// Kept with the kernel.
  [[nodiscard]] static Plans& of(const Kernel& kernel);

  [[nodiscard]] Use use_of(Symbol name) const;

  /// The plan of an earlier call with these names, types, layouts and sizes; else what `make`
  /// gives, which is kept. The queue's device must be able to address every array.
  [[nodiscard]] std::shared_ptr<const Plan> find_or_make(const Request& request,
                                                         const std::function<Plan()>& make);
  /// The plan of such a call, if it can run on these arguments where they lie: each array is on the
  /// queue's device and aligned, and each written one is writable and far from the others.
  /// Null for outputs with a `sep` axis, which Python gives in another form.
  [[nodiscard]] std::shared_ptr<const Plan> find_ready(const Request& request);

  struct Known;
  /// The same for a caller that keeps `latest`, which then holds the plan. If the call is like the
  /// one that set `latest`, no lock is taken and no reference is counted.
  [[nodiscard]] const Plan* find_ready(const Request& request,
                                       std::shared_ptr<const Known>& latest);

 private:
  using Table = std::unordered_map<std::string_view, std::shared_ptr<const Known>>;

  [[nodiscard]] std::shared_ptr<const Known> find(std::string_view signature);

  std::once_flag prepared_;
  std::unordered_map<Symbol, Use> uses_;
  SpinLock mutex_;
  Table known_;
  const Table::value_type* latest_ = nullptr;
};

/// Calls a kernel that has one output, for one thread, at less cost than `call`.
class Caller {
 public:
  explicit Caller(Kernel kernel) : kernel_(std::move(kernel)), plans_(&Plans::of(kernel_)) {}

  /// The output, unless it is among the arguments.
  std::optional<Array> operator()(const CommandQueue& queue, std::span<const Passed> arguments,
                                  const ExecutorOptions& options);

 private:
  Kernel kernel_;
  Plans* plans_;
  std::shared_ptr<const Plans::Known> latest_;
};

}  // namespace treadle::runtime
