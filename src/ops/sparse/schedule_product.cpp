#include <string>
#include <utility>

#include "ops/sparse/product.hpp"
#include "treadle/transform/loops.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::sparse {
namespace {

constexpr int gpu_group_size = 128;

Kernel spread(const Kernel& kernel, Symbol iname, int per_group, std::string inner_tag) {
  return split_iname(kernel, iname, per_group,
                     {.outer_tag = "g.0", .inner_tag = std::move(inner_tag)});
}

Kernel schedule_batches(Kernel kernel, const Product& product) {
  kernel = tag_inames(kernel, "batch*:unr, turn*:unr_hint.1", {.ignore_nonexistent = true});
  for (const Symbol name : {"lanes", "near", "far", "codes", "own"}) {
    if (product.is_large && kernel.find_variable(name) != nullptr) {
      kernel = stream_loads(kernel, {name});
    }
  }
  if (product.has_large_result && product.scaling != Scaling::update) {
    kernel = stream_stores(kernel, "y");
  }
  return product.team > 1 ? tag_inames(kernel, "s:g.0, member:l.1")
                          : spread(kernel, "s", gpu_group_size / product.height, "l.1");
}

Kernel schedule_slices(Kernel kernel, const Product& product) {
  if (product.loops_over_sides()) {
    kernel = split_iname(kernel, "side", product.width, {.inner_tag = "l.0"});
    return tag_inames(kernel, product.is_gpu ? "s:g.0, lane:l.1" : "share:g.0");
  }
  kernel = tag_inames(kernel, product.has_serial_items ? "lane:vec" : "lane:l.0");
  if (product.is_gpu) {
    return schedule_batches(kernel, product);
  }
  const bool is_in_order = product.destinations == 1U << static_cast<int>(Destination::in_order);
  if (product.has_large_result && is_in_order && product.scaling != Scaling::update) {
    kernel = stream_stores(kernel, "y");
  }
  return tag_inames(kernel, "share:g.0");
}

Kernel schedule_pieces(Kernel kernel, const Product& product) {
  if (product.loops_over_sides()) {
    kernel = split_iname(kernel, "long_side", product.width, {.inner_tag = "l.0"});
    return spread(kernel, "r", gpu_group_size / product.width, product.is_gpu ? "l.1" : "");
  }
  if (product.has_many_pieces) {
    return spread(tag_inames(kernel, "team:l.0"), "r", gpu_group_size / product.height, "l.1");
  }
  return spread(kernel, "r", gpu_group_size, product.is_gpu ? "l.0" : "");
}

}  // namespace

Kernel schedule_product(const Kernel& kernel, const Product& product) {
  const Kernel scheduled = schedule_slices(kernel, product);
  return kernel.find_loop("r") == nullptr ? scheduled : schedule_pieces(scheduled, product);
}

}  // namespace treadle::sparse
