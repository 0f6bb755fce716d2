// Transposes a matrix, waits for all groups at a global barrier, and doubles the result.

#include "example.hpp"

namespace {

using namespace treadle;

Kernel tile(const Kernel& kernel, Symbol iname, int axis) {
  const std::string number = std::to_string(axis);
  return split_iname(kernel, iname, 2, {.outer_tag = "g." + number, .inner_tag = "l." + number});
}

void job(const CommandQueue& queue) {
  Kernel kernel = make_kernel("{[i, j, row, column]: 0 <= i, j, row, column < n}", R"(
      out[j, i] = a[i, j]  {id=flip}
      out[row, column] = 2*out[row, column]  {id=scale})");
  kernel = add_barrier(kernel, "id:flip", "id:scale");
  const Kernel serial = tile(tile(kernel, "i", 0), "j", 1);
  // Each launch has its own grid, so the second may use any axes.
  const Kernel parallel = tile(tile(serial, "row", 2), "column", 3);

  const Array a = PhiloxGenerator(0).normal(queue, {16, 16}, float64);
  const std::vector<double> want = (2 * a.transpose()).get<double>();
  example::check("serial second phase", run(serial, queue, {{"a", a}})["out"].get<double>(), want,
                 0);
  example::check("parallel second phase", run(parallel, queue, {{"a", a}})["out"].get<double>(),
                 want, 0);
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, job); }
