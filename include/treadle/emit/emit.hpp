#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/lower/program.hpp"

namespace treadle {

/// A matrix of halves for the copy engine of a CUDA device. In its expressions, a variable is named
/// by the position of a parameter.
struct TensorMap {
  std::size_t array = 0;  ///< The position of its parameter.
  Expr row_stride;
  Expr columns;
  Expr rows;
  std::int64_t box_rows = 0;  ///< One copy takes so many rows of 64 columns.
};

/// How to run one launch of a program. Launches that differ only in their names may share a
/// function.
///
/// An OpenCL or CUDA function takes the launch's parameters in order. A `cpu` function is
///
///   void name(void* const* arguments, int64_t first, int64_t last, void* scratch)
///
/// where `arguments[k]` is the array itself or points to the value. It runs the groups numbered
/// [first, last), with axis 0 fastest, on one thread. An image is a dense array.
struct EntryPoint {
  std::string name;
  /// On `cpu`, each thread's `scratch`, aligned to 64 bytes. On CUDA, dynamic shared memory.
  std::int64_t scratch_bytes = 0;
  std::string declaration{};  ///< The function's head and a semicolon, if the source is exported.
  /// The function takes these, encoded, before the launch's parameters. None if it is exported.
  std::vector<TensorMap> tensor_maps{};
};

struct Source {
  std::string text;
  std::vector<EntryPoint> entry_points;  ///< One for each launch.
  std::vector<std::string> compiler_flags{};
  /// CUDA source that needs its architecture's own instructions, as in `sm_90a`.
  bool architecture_specific = false;
};

struct EmitOptions {
  /// For source that others launch: each launch has a function of its own, under its own name.
  /// In C it takes the launch's parameters and runs every group, on OpenMP's threads if enabled.
  bool exported = false;
  /// For OpenCL and CUDA launches whose groups have one work item: they may be started in groups
  /// of any size, and `Op::group_id` is the work item's number in the whole grid. The launch must
  /// guard against work items past its end.
  bool any_group_size = false;
};

/// Runs the passes of the program's target and prints the result in its dialect.
/// The same program gives the same bytes.
[[nodiscard]] Source emit(const lowered::Program& program, const EmitOptions& options = {});

}  // namespace treadle
