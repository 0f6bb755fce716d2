#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "treadle/support/host_array.hpp"

namespace treadle {

class Kernel;

/// An argument of a transformation. Types and expressions are held as their text, and a
/// dictionary as a list of two-element lists.
struct Value {
  using List = std::vector<Value>;
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, HostArray,
               std::shared_ptr<const Kernel>>
      data;
};

/// One call of a transformation, as kernel files store it.
struct Step {
  std::string name;
  std::vector<Value> positional{};
  std::vector<std::pair<std::string, Value>> keywords{};
};

}  // namespace treadle
