#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "treadle/ops/constant_matmul.hpp"
#include "treadle/support/target.hpp"

/// Source for constant products with the signatures that users of GiMMiK launch.
namespace treadle::gimmik {

/// `name(b, c, width, bstride, cstride)`, with int32 sizes and strides in elements. On OpenCL and
/// CUDA, launch at least `width` work items along axis 0, in groups of any size.
/// Throws Error as `make_constant_matmul` does.
[[nodiscard]] std::string generate_kernel(const HostArray& a, const ConstantMatmulOptions& options,
                                          const Target& target);

/// Sizes that are written into the source, which then has the arguments `(b, c)` alone.
struct BakedSizes {
  std::int64_t n = 0;
  std::int64_t ldb = 0;
  std::int64_t ldc = 0;
};

/// A function `name(n, b, ldb, c, ldc)`, and how to launch it.
struct Variant {
  std::string source;
  std::string schedule;                  ///< The transformations that made it.
  std::array<std::int64_t, 3> block{};   ///< The size that its groups must have.
  std::int64_t columns_per_group = 1;    ///< Groups lie along axis 0.
  std::int64_t local_bytes = 0;          ///< Declared in the source.
  std::int64_t dynamic_local_bytes = 0;  ///< To be given at a CUDA launch.
};

/// Several schedules of one product for a target, the most promising first.
class Variants {
 public:
  Variants(const HostArray& a, const ConstantMatmulOptions& options, const Target& target,
           const std::optional<BakedSizes>& sizes = {});

  /// At least 1.
  [[nodiscard]] std::size_t size() const { return kernels_.size(); }
  /// Generates the source.
  [[nodiscard]] Variant at(std::size_t index) const;

 private:
  Target target_;
  bool is_baked_;
  std::vector<Kernel> kernels_;
};

}  // namespace treadle::gimmik
