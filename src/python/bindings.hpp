#pragma once

#include <nanobind/nanobind.h>

namespace treadle::python {

namespace nb = nanobind;

/// The order in which parts of the module are made: a class comes before its uses.
enum class Stage { errors, types, kernels, runtime, features };

/// Adds one file's bindings to the module. Define one at namespace scope.
struct Bindings {
  Bindings(Stage stage, void (*bind)(nb::module_&));
};

}  // namespace treadle::python
