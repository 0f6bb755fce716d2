#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "treadle/ir/kernel.hpp"

/// Transformations of arguments and temporaries. Unless stated, the cost is linear in the
/// statements that use the variables named and in the rules.
namespace treadle {

/// Gives arrays the layout that tags such as "c,sep,vec", "N1,N0" or "stride:n,stride:1" describe.
/// Throws Error for an unknown tag or a wrong number of them.
[[nodiscard]] Kernel tag_array_axes(const Kernel& kernel, const Names& ary_names,
                                    const std::string& dim_tags);
[[nodiscard]] Kernel set_array_axis_names(const Kernel& kernel, const Names& ary_names,
                                          const Names& dim_names);

///   a[i]  =>  a[i // count, i % count]  in order "C",  a[i % count, i // count]  in order "F"
[[nodiscard]] Kernel split_array_axis(const Kernel& kernel, const Names& array_names, int axis_nr,
                                      std::int64_t count, const std::string& order = "C");

/// `split_array_axis` that also splits the loops that subscript the axis:
///
///   a[i]  =>  a[i_outer, i_inner]
[[nodiscard]] Kernel split_array_dim(const Kernel& kernel, Symbol array, int axis,
                                     std::int64_t count, const std::string& order = "C");

/// Rounds the stride of an axis up to a multiple of `align_bytes`. The type must be known.
[[nodiscard]] Kernel add_padding(const Kernel& kernel, Symbol variable, int axis,
                                 std::int64_t align_bytes);
/// The fewest steps along an axis that can be padded as one with at most this share of waste.
[[nodiscard]] std::int64_t find_padding_multiple(const Kernel& kernel, Symbol variable, int axis,
                                                 std::int64_t align_bytes,
                                                 double allowed_waste = 0.1);

/// Makes arrays that agree in type and in their other axes parts of one.
[[nodiscard]] Kernel concatenate_arrays(const Kernel& kernel, const Names& array_names,
                                        Symbol new_name = {}, int axis_nr = 0);

/// Throws Error if the kernel writes the array.
[[nodiscard]] Kernel change_arg_to_image(const Kernel& kernel, Symbol name);
[[nodiscard]] Kernel rename_argument(const Kernel& kernel, Symbol old_name, Symbol new_name,
                                     bool existing_ok = false);
/// Throws Error unless `arg_names` lists every argument once.
[[nodiscard]] Kernel set_argument_order(const Kernel& kernel, const Names& arg_names);
[[nodiscard]] Kernel remove_unused_arguments(const Kernel& kernel);

[[nodiscard]] Kernel set_temporary_address_space(const Kernel& kernel, const Names& names,
                                                 AddressSpace address_space);

///   for i: t = x[i]  =>  for i: t[i] = x[i]
///
/// For the temporaries written inside the loops, or those of them in `only_var_names`.
/// Throws Error if one is used outside a loop, or carries a value between its iterations.
[[nodiscard]] Kernel privatize_temporaries_with_inames(const Kernel& kernel, const Names& inames,
                                                       const Names& only_var_names = {});
/// The inverse. Throws Error unless all accesses have the loop as their subscript on that axis.
[[nodiscard]] Kernel unprivatize_temporaries_with_inames(const Kernel& kernel, const Names& inames,
                                                         const Names& only_var_names = {});

struct AliasOptions {
  std::string base_name_prefix{};
  bool synchronize_for_exclusive_use = true;  ///< Make each one's statements follow the last's.
};

/// Lets temporaries share their memory. Throws Error if two are alive at once.
[[nodiscard]] Kernel alias_temporaries(const Kernel& kernel, const Names& names,
                                       const AliasOptions& options = {});

/// Moves the private and local temporaries that live across a global barrier to global memory, with
/// an axis for each hardware axis along which they differ.
/// Cost: linear in the kernel.
[[nodiscard]] Kernel save_and_reload_temporaries(const Kernel& kernel);

}  // namespace treadle
