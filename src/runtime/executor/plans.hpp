#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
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

 private:
  struct Known;
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Table =
      std::unordered_map<std::string, std::shared_ptr<const Known>, Hash, std::equal_to<>>;

  [[nodiscard]] std::shared_ptr<const Known> find(std::string_view signature);

  std::once_flag prepared_;
  std::unordered_map<Symbol, Use> uses_;
  SpinLock mutex_;
  Table known_;
  const Table::value_type* latest_ = nullptr;
};

}  // namespace treadle::runtime
