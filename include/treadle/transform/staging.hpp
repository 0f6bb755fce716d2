#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Transformations that keep values in a nearer memory. A name that was split stands for its
/// parts. `lower` refuses a copy that is stale where it is read.
/// Cost: linear in the statements that are changed and those they depend on within a launch.
namespace treadle {

struct PrecomputeOptions {
  std::string within{};
  /// The temporary's axes in order: parameters of the rule, or swept loops. By default the swept
  /// loops that the rule's body names, then its parameters. Axes of length one are dropped.
  Names storage_axes{};
  Symbol temporary_name{};
  Names precompute_inames{};  ///< The fill's loops, one for each storage axis; they may exist.
  /// Loops around the fill, beside those that it must be in.
  Names precompute_outer_inames{};
  std::vector<std::pair<std::string, std::string>> storage_axis_to_tag{};
  std::string default_tag{};  ///< For the fill's loops.
  DType dtype{};
  bool fetch_bounding_box = false;  ///< Accepted; a convex cover is always what is filled.
  AddressSpace temporary_address_space = AddressSpace::automatic;
  Symbol compute_insn_id{};
};

/// Computes a rule's values ahead of their uses, for all values of the swept loops at once:
///
///   for i_outer, i_inner: y = f(4*i_outer + i_inner)
///   =>  for i_outer: (for p: f_0[p] = f(4*i_outer + p));  (for i_inner: y = f_0[i_inner])
///
/// `subst_use` is `f`, `f$tag`, or uses such as `f(i, 0)` that span what is computed.
/// A global temporary is followed by a global barrier.
/// Throws Error if the rule is not used, or if the values needed have no bounds.
[[nodiscard]] Kernel precompute(const Kernel& kernel, const std::string& subst_use,
                                const Names& sweep_inames = {},
                                const PrecomputeOptions& options = {});

struct PrefetchOptions {
  Names dim_arg_names{};  ///< The fill's loops; `a_dim_0`, `a_dim_1`, ... by default.
  std::string default_tag{};
  Symbol rule_name{};       ///< The fill's id unless that is given; `a_fetch_rule` by default.
  Symbol temporary_name{};  ///< `a_fetch` by default.
  AddressSpace temporary_address_space = AddressSpace::automatic;
  std::vector<std::string> footprint_subscripts{};  ///< Such as "i, :".
  bool fetch_bounding_box = false;
  Names fetch_outer_inames{};
  Symbol prefetch_insn_id{};
  std::string within{};
  /// As in `precompute`. Swept loops here pack the array in the order in which it is read.
  Names storage_axes{};
};

/// `precompute` for the reads of an array. `var_name` is `a`, `a$tag`, or a footprint such as
/// `a[i, :]`, outside which reads are left alone.
[[nodiscard]] Kernel add_prefetch(const Kernel& kernel, const std::string& var_name,
                                  const Names& sweep_inames = {},
                                  const PrefetchOptions& options = {});

struct BufferOptions {
  std::string init_expression{};   ///< In terms of `base`, the array's element; that by default.
  std::string store_expression{};  ///< In terms of `base` and `buffer`; "False" for no store.
  std::string within{};
  std::string default_tag = "l.auto";
  AddressSpace temporary_scope = AddressSpace::automatic;
  bool fetch_bounding_box = false;
};

/// Reads and writes an array through a temporary that spans `buffer_inames`:
///
///   for k: c[i] = c[i] + x[k]  =>  c_buf = c[i];  (for k: c_buf = c_buf + x[k]);  c[i] = c_buf
[[nodiscard]] Kernel buffer_array(const Kernel& kernel, Symbol var_name, const Names& buffer_inames,
                                  const BufferOptions& options = {});

/// Asks the cache, in each iteration of `iname`, for what `array` is read at `distance`
/// iterations later. Throws Error if no subscript of the array depends on the loop.
[[nodiscard]] Kernel add_cache_prefetch(const Kernel& kernel, Symbol array, Symbol iname,
                                        std::int64_t distance, const std::string& within = {});

/// Makes the stores to these arrays bypass the cache.
[[nodiscard]] Kernel stream_stores(const Kernel& kernel, const Names& names);

/// Marks inputs that are read only once, so that on CUDA they push nothing else out of the cache.
[[nodiscard]] Kernel stream_loads(const Kernel& kernel, const Names& names);

}  // namespace treadle
