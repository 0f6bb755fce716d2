#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "treadle/analysis/call.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/runtime/module.hpp"

namespace treadle::runtime {

/// A kernel as it runs on one context for one set of types, layouts and size classes.
class Variant {
 public:
  /// `specialised` is `scheduled` with any sizes fixed that are the same in all its calls.
  Variant(Kernel scheduled, const Kernel& specialised, const Target& target,
          const LowerOptions& options);

  /// Compiles it and uploads its tables, once.
  void load(const CommandQueue& queue);

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  [[nodiscard]] const lowered::Program& program() const { return program_; }
  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const FaultMessages& faults() const { return faults_; }
  [[nodiscard]] const Function& function(std::size_t launch) const { return functions_[launch]; }
  /// The initial values of a global temporary; a null buffer if it has none.
  [[nodiscard]] const Buffer& table(std::size_t temporary) const { return tables_[temporary]; }

 private:
  Kernel kernel_;
  lowered::Program program_;
  Source source_;
  FaultMessages faults_;
  std::once_flag loaded_;
  std::vector<Function> functions_;
  std::vector<Buffer> tables_;
};

/// How a given array is addressed, where that is not as the kernel declares.
struct Placement {
  Symbol array;
  Exprs strides{};  ///< Literals and new sizes; empty to keep the declared ones.
  Expr offset{};    ///< A new size, or null.
  Expr extent{};    ///< A new size for its one axis, or null.
};

struct VariantRequest {
  std::vector<Placement> placements;
  bool auto_schedule = true;
  LowerOptions lowering{};
};

/// The call's kernel with the placements, whose new sizes become arguments.
[[nodiscard]] Kernel placed_kernel(const Call& call, const std::vector<Placement>& placements);

/// Kept with the call's kernel. `call.sizes` has the new sizes of the placements too.
[[nodiscard]] std::shared_ptr<Variant> variant_for(const Call& call, const VariantRequest& request,
                                                   const Context& context);

}  // namespace treadle::runtime
