#include <map>

#include "python/bindings.hpp"

namespace treadle::python {
namespace {

auto& parts() {
  static std::multimap<Stage, void (*)(nb::module_&)> all;
  return all;
}

}  // namespace

Bindings::Bindings(Stage stage, void (*bind)(nb::module_&)) { parts().emplace(stage, bind); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro fixes the signature.
NB_MODULE(_core, module) {
  for (const auto& [stage, bind] : parts()) {
    bind(module);
  }
}

}  // namespace treadle::python
