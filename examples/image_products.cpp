// Two matrix products that read their factors from images.

#include "example.hpp"

namespace {

using namespace treadle;

constexpr std::int64_t size = 128;

/// 64 x 64 for each group, and 4 x 4 for each work item.
Kernel register_tiles(Kernel kernel) {
  kernel = split_iname(kernel, "i", 64, {.outer_tag = "g.0"});
  kernel = split_iname(kernel, "i_inner", 4, {.outer_tag = "l.0", .inner_tag = "ilp"});
  kernel = split_iname(kernel, "j", 64, {.outer_tag = "g.1"});
  kernel = split_iname(kernel, "j_inner", 4, {.outer_tag = "l.1", .inner_tag = "ilp"});
  kernel = split_iname(kernel, "k", 16);
  kernel = split_iname(kernel, "k_inner", 8, {.outer_tag = "unr"});
  // A loop that was split stands for its parts.
  kernel =
      add_prefetch(kernel, "a", "k_inner, i_inner_inner, i_inner_outer", {.default_tag = "l.auto"});
  return add_prefetch(kernel, "b", "k_inner, j_inner_inner, j_inner_outer",
                      {.default_tag = "l.auto"});
}

/// 2 x 16 for each group, and four columns for each work item.
Kernel small_tiles(Kernel kernel) {
  kernel = split_iname(kernel, "i", 2, {.outer_tag = "g.0", .inner_tag = "l.1"});
  kernel = split_iname(kernel, "j", 16, {.outer_tag = "g.1"});
  kernel = split_iname(kernel, "j_inner", 4, {.outer_tag = "ilp", .inner_tag = "l.0"});
  kernel = split_iname(kernel, "k", 2);
  kernel = add_prefetch(kernel, "a", "i_inner, k_inner", {.default_tag = "l.auto"});
  return add_prefetch(kernel, "b", "j_inner, k_inner", {.default_tag = "l.auto"});
}

std::vector<float> multiply(const std::vector<float>& a, const std::vector<float>& b) {
  std::vector<float> c(size * size);
  for (std::int64_t entry = 0; entry < size * size; ++entry) {
    for (std::int64_t k = 0; k < size; ++k) {
      c[entry] += a[entry / size * size + k] * b[k * size + entry % size];
    }
  }
  return c;
}

void job(const CommandQueue& queue) {
  const Kernel kernel =
      make_kernel("{[i, j, k]: 0 <= i, j, k < " + std::to_string(size) + "}",
                  "c[i, j] = sum(k, a[i, k]*b[k, j])", {image_arg("a, b", float32, {size, size})});
  PhiloxGenerator generator(0);
  const Array a = generator.uniform(queue, {size, size}, float32);
  const Array b = generator.uniform(queue, {size, size}, float32);
  const std::vector<float> want = multiply(a.get<float>(), b.get<float>());
  const Arguments images{{"a", Image(queue, a)}, {"b", Image(queue, b)}};
  example::check("register tiles", run(register_tiles(kernel), queue, images)["c"].get<float>(),
                 want, 1e-5);
  example::check("small tiles", run(small_tiles(kernel), queue, images)["c"].get<float>(), want,
                 1e-5);
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, job); }
