// The sweep's jobs through the C++ interface. Each reads its inputs from the files of one folder.

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <treadle/io/file.hpp>
#include <treadle/treadle.hpp>

namespace {

using namespace treadle;
namespace fs = std::filesystem;

struct Job {
  [[nodiscard]] Array host(const std::string& name) const {
    return Array::view(read_npy(folder / (name + ".npy")));
  }
  [[nodiscard]] Array placed(const std::string& name) const { return to_device(queue, host(name)); }
  [[nodiscard]] std::string text(const std::string& name) const { return read_file(folder / name); }

  [[nodiscard]] sparse::Csr csr() const {
    const Array rowptr = host("rowptr");
    return {rowptr.size() - 1, rowptr.size() - 1, rowptr, host("colidx"), host("values")};
  }

  /// For a job that makes its result each time.
  void make(const auto& compute) {
    run = [compute] { static_cast<void>(compute()); };
    if constexpr (std::is_same_v<decltype(compute()), Array>) {
      result = compute().get();
    } else if constexpr (std::is_same_v<decltype(compute()), HostArray>) {
      result = compute();
    }
  }

  CommandQueue queue;
  fs::path folder;
  std::function<void()> run{};
  HostArray result{};
};

void call_kernel(Job& job) {
  const Executor executor(read_kernel_file(job.folder / "kernel.tr").kernel);
  Arguments arguments;
  for (const Variable* argument : executor.kernel().arguments()) {
    if (exists(job.folder / (argument->name.str() + ".npy"))) {
      arguments.emplace_back(argument->name, job.placed(argument->name.str()));
    }
  }
  const auto [name, output] = executor(job.queue, arguments).outputs.at(0);
  job.result = output.get();
  arguments.emplace_back(name, output);
  job.run = [=, queue = job.queue] { executor(queue, arguments); };
}

void launch_program(Job& job) {
  const ProgramKernel add = Program(job.queue.context(), job.text("source")).build().kernel("add");
  const Array a = job.placed("a");
  const Array c = empty_like(a);
  const auto count = static_cast<std::int32_t>(a.size());
  const Grid grid = cuda_grid({(count + 255) / 256}, {256});
  job.run = [=, b = job.placed("b"), queue = job.queue] { add(queue, grid, c, a, b, count); };
  job.run();
  job.result = c.get();
}

void multiply_sparse(Job& job) {
  const sparse::Matrix matrix(job.queue, job.csr());
  const Array x = job.placed("x");
  const sparse::ProductOptions options{.out = matrix.matvec(x)};
  job.result = options.out->get();
  job.run = [=] { matrix.matvec(x, options); };
}

template <auto Operation>
void unary(Job& job) {
  job.make([a = job.placed("a")] { return Operation(a); });
}

template <auto Operation>
void binary(Job& job) {
  job.make([a = job.placed("a"), b = job.placed("b")] { return Operation(a, b); });
}

using A = const Array&;

const std::map<std::string, void (*)(Job&)> jobs{
    {"kernel", call_kernel},
    {"program", launch_program},
    {"sparse", multiply_sparse},
    {"add", binary<[](A a, A b) { return a + b; }>},
    {"add_transposed", binary<[](A a, A b) { return a + b.transpose(); }>},
    {"dot", binary<[](A a, A b) { return dot(a, b); }>},
    {"divide", unary<[](A a) { return elementwise("a//b", {a, 7}); }>},
    {"exp", unary<[](A a) { return elementwise("exp(a)", {a}); }>},
    {"convert", unary<[](A a) { return astype(a, float64); }>},
    {"sum", unary<[](A a) { return sum(a); }>},
    {"max", unary<[](A a) { return max(a); }>},
    {"download", unary<[](A a) { return a.get(); }>},
    {"upload",
     [](Job& job) { job.make([&, a = job.host("a")] { return to_device(job.queue, a); }); }},
    {"random",
     [](Job& job) {
       job.make([&, shape = job.host("a").shape(), bits = std::make_shared<PhiloxGenerator>(1)] {
         return bits->uniform(job.queue, shape, float32);
       });
     }},
    {"sparse_conversion",
     [](Job& job) { job.make([&, csr = job.csr()] { return sparse::Matrix(job.queue, csr); }); }},
    {"matrix_market",
     [](Job& job) { job.make([&] { return sparse::Matrix(job.queue, job.folder / "A.mtx"); }); }},
    {"npy", [](Job& job) { job.make([&] { return read_npy(job.folder / "a.npy"); }); }},
    {"kernel_file",
     [](Job& job) { job.make([&] { return read_kernel_file(job.folder / "kernel.tr"); }); }},
    {"generation", [](Job& job) {
       job.make([&] { return generate_code(read_kernel_file(job.folder / "kernel.tr").kernel); });
     }}};

}  // namespace

extern "C" {

/// Null on failure. Any result goes to the file `result`.
void* prepare(const char* name, const char* device, const char* folder, const char* result) {
  try {
    auto job = std::make_unique<Job>(Job{CommandQueue(device), folder});
    jobs.at(name)(*job);
    if (job->result) {
      write_npy(result, std::exchange(job->result, {}));
    }
    return job.release();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

double seconds(void* prepared, long count) {
  const Job& job = *static_cast<Job*>(prepared);
  const auto start = std::chrono::steady_clock::now();
  for (long k = 0; k < count; ++k) {
    job.run();
  }
  job.queue.finish();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void discard(void* prepared) { delete static_cast<Job*>(prepared); }
}
