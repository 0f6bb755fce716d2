// Vector types as elements and arguments, and axpy in three types under two schedules.

#include <complex>

#include "example.hpp"

namespace {

using namespace treadle;
using cltypes::float4;
using cltypes::make_float4;

void expect_all(const std::string& name, const Array& array, float4 value) {
  const std::vector<float4> want(array.size(), value);
  example::check(name, array.view_as(float32).get<float>(),
                 Array::view(HostArray(want)).view_as(float32).get<float>(), 0);
}

void fill_with_vectors(const CommandQueue& queue) {
  const Array array = zeros(queue, {100}, float4::dtype);
  expect_all("zeros", array, {});
  fill(array, make_float4(0, 0, 1, 0));
  expect_all("fill", array, make_float4(0, 0, 1, 0));
  if (queue.backend() == Backend::opencl) {
    Program program(
        queue.context(),
        "kernel void spread(float4 value, global float4 *out) { out[get_global_id(0)] = value; }");
    program.build().kernel("spread")(queue, opencl_grid(array.shape()), make_float4(1, 2, 3, 4),
                                     array);
    expect_all("a vector argument of a hand-written kernel", array, make_float4(1, 2, 3, 4));
  }
}

Kernel for_cores(const Kernel& kernel) {
  const Kernel blocks = split_iname(kernel, "i", 65536, {.outer_tag = "g.0", .slabs = {0, 1}});
  return split_iname(blocks, "i_inner", 16, {.inner_tag = "unr"});
}

Kernel for_work_items(const Kernel& kernel) {
  const Kernel blocks = split_iname(kernel, "i", 1024, {.outer_tag = "g.0", .slabs = {0, 1}});
  return split_iname(blocks, "i_inner", 256, {.outer_tag = "unr", .inner_tag = "l.0"});
}

/// `Lane` is the type of a vector's lanes, or the element's own.
template <class Lane, class Element>
void axpy(const CommandQueue& queue, Element a, Element b) {
  const auto lanes = [](const Array& array) {
    return array.view_as(dtype_of<Lane>()).template get<Lane>();
  };
  PhiloxGenerator generator(0);
  const Array x = generator.uniform(queue, {300007}, dtype_of<Element>());
  const Array y = generator.uniform(queue, x.shape(), x.dtype());
  const std::vector<Lane> factors = lanes(Array::view(HostArray(std::vector{a, b})));
  const std::vector<Lane> others = lanes(y);
  const std::size_t width = factors.size() / 2;
  std::vector<Lane> want = lanes(x);
  for (std::size_t k = 0; k < want.size(); ++k) {
    want[k] = factors[k % width] * want[k] + factors[width + k % width] * others[k];
  }

  const Kernel kernel = make_kernel("{[i]: 0 <= i < n}", "z[i] = a*x[i] + b*y[i]");
  for (const auto& schedule : {for_cores, for_work_items}) {
    const Results results = run(schedule(kernel), queue, {{"a", a}, {"x", x}, {"b", b}, {"y", y}});
    example::check("axpy in " + to_string(x.dtype()), lanes(results["z"]), want, 1e-6);
  }
}

void job(const CommandQueue& queue) {
  using Complex = std::complex<float>;
  fill_with_vectors(queue);
  axpy<float>(queue, 5.0F, 7.0F);
  axpy<Complex>(queue, Complex(5, 1), Complex(7));
  axpy<float>(queue, make_float4(1, 2, 3, 4), make_float4(6, 7, 8, 9));
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, job); }
