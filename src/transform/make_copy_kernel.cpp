#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/kernels.hpp"

namespace treadle {

Kernel make_copy_kernel(const std::string& new_dim_tags, const std::string& old_dim_tags) {
  KernelBuilder builder;
  Exprs indices;
  Exprs shape;
  for (std::size_t k = 0; k < split_outside_brackets(new_dim_tags, ',').size(); ++k) {
    shape.push_back(variable(fmt::format("n{}", k)));
    indices.push_back(builder.add_loop(fmt::format("i{}", k), 0, shape.back()));
  }
  builder.declare(global_arg("input", {}, shape, {.dim_tags = old_dim_tags}));
  builder.declare(global_arg("output", {}, shape, {.dim_tags = new_dim_tags}));
  builder.assign(subscript("output", indices), subscript("input", indices));
  return builder.build();
}

}  // namespace treadle
