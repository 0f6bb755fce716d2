// Hand-written OpenCL sums beside the generated kernel, in entries a second.

#include <chrono>
#include <filesystem>
#include <functional>
#include <treadle/io/file.hpp>

#include "example.hpp"

namespace {

using namespace treadle;

constexpr std::int32_t size = 1000003;
constexpr int trips = 5;

void job(const CommandQueue& queue) {
  PhiloxGenerator generator(0);
  const Array a = generator.uniform(queue, {size}, float32);
  const Array b = generator.uniform(queue, {size}, float32);
  const Array c = empty_like(a);
  std::vector<float> want = a.get<float>();
  std::ranges::transform(want, b.get<float>(), want.begin(), std::plus());

  const auto measure = [&](const std::string& name, const std::function<Event()>& sum) {
    fill(c, 0);
    sum();
    example::check(name, c.get<float>(), want, 0);
    const auto start = std::chrono::steady_clock::now();
    for (int trip = 0; trip < trips; ++trip) {
      sum();
    }
    queue.finish();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("  %.0f M entries/s\n", trips * size / time.count() / 1e6);
  };

  const Executor generated(make_kernel("{[i]: 0 <= i < n}", "c[i] = a[i] + b[i]"));
  measure("generated", generated.bind(queue, {{"a", a}, {"b", b}, {"c", c}}));
  if (queue.backend() == Backend::opencl) {
    Program program(queue.context(),
                    read_file(std::filesystem::path(EXAMPLES_FOLDER) / "vector_sums.cl"));
    for (const std::string& name : program.build().kernel_names()) {
      const ProgramKernel kernel = program.kernel(name);
      measure(name, [&] { return kernel(queue, opencl_grid({1}, {1}), a, b, c, size); });
    }
  }
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, job); }
