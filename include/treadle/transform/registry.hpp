#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

enum class Role : std::uint8_t {
  meaning,   ///< It can change the kernel's results or its arguments.
  schedule,  ///< It changes only how they are computed.
};

/// A transformation as kernel files and Python see it.
struct Signature {
  struct Parameter {
    std::string name;
    std::string python_type;
    std::optional<Value> default_value;  ///< Nothing if it is required.
    bool collects_keywords = false;      ///< Python's `**name`.
  };
  std::string name;
  Role role = Role::schedule;
  std::string summary;
  std::vector<Parameter> parameters;
};

/// Every transformation, by name.
[[nodiscard]] std::vector<Signature> transformations();

/// Applies the transformation that `step` names. Throws Error for an unknown name or argument.
[[nodiscard]] Kernel apply_step(const Kernel& kernel, const Step& step);

/// The kernel as first written: its base with the steps that state meaning, and no schedule.
[[nodiscard]] Kernel without_schedule(const Kernel& kernel);

/// Python's spelling, such as `split_iname("i", 16, inner_tag="l.0")`. Arrays and kernels are
/// abbreviated.
[[nodiscard]] std::string to_string(const Step& step);
[[nodiscard]] std::string to_string(const Value& value);

}  // namespace treadle
