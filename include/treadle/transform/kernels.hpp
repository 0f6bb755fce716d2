#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "treadle/ir/kernel.hpp"
#include "treadle/parse/builder.hpp"

/// Whole kernels made from others, or from a short description. The cost is linear in the kernels.
namespace treadle {

/// What kernel number `to` does with `variable` follows what number `from` does with it.
struct DataFlow {
  Symbol variable{};
  std::size_t from = 0;
  std::size_t to = 0;
};

struct FuseOptions {
  std::vector<std::string> suffixes{};  ///< For the temporaries of each kernel.
  std::vector<DataFlow> data_flow{};
};

/// One kernel with the statements of all. Arguments of one name are one argument, and loops of one
/// name are one loop. Sharing a loop is a schedule: `lower` refuses it if it breaks a data flow.
/// Throws Error if arguments or loops of one name differ.
[[nodiscard]] Kernel fuse_kernels(const std::vector<Kernel>& kernels,
                                  const FuseOptions& options = {});

struct BatchOptions {
  std::string batch_iname_prefix = "ibatch";
  bool sequential = false;  ///< The batches run in order, and share their global temporaries.
};

///   y[i] = f(x[i])  =>  for ibatch < nbatches: y[ibatch, i] = f(x[ibatch, i])
///
/// `nbatches` is a number or the name of a size. Throws Error if a size would vary.
[[nodiscard]] Kernel to_batched(const Kernel& kernel, const Expr& nbatches,
                                const Names& batch_varying_args, const BatchOptions& options = {});

/// The domain and the statement of a contraction such as "ij,jk->ik": its loops are the letters,
/// its sizes `Ni`, `Nj`, ..., and its result `out`. Throws Error for a malformed `spec`.
[[nodiscard]] std::pair<std::string, std::string> einsum_text(const std::string& spec,
                                                              const Names& arg_names);
[[nodiscard]] Kernel make_einsum(const std::string& spec, const Names& arg_names,
                                 KernelOptions options = {.name = ""});

/// Copies `input`, whose axes have `old_dim_tags` or are row-major, to `output`. The loops are
/// `i0`, `i1`, ... and the sizes `n0`, `n1`, ...
[[nodiscard]] Kernel make_copy_kernel(const std::string& new_dim_tags,
                                      const std::string& old_dim_tags = {});

}  // namespace treadle
