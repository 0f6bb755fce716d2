#include <algorithm>
#include <filesystem>

#include "cli/command.hpp"
#include "support/format.hpp"
#include "treadle/io/matrix_market.hpp"
#include "treadle/io/npy.hpp"
#include "treadle/ops/gimmik.hpp"
#include "treadle/runtime/queue.hpp"
#include "treadle/schedule/auto_schedule.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/number.hpp"
#include "treadle/verify/auto_test.hpp"

namespace treadle::cli {
namespace {

HostArray read_operator(const std::filesystem::path& path) {
  if (path.extension() == ".npy") {
    return read_npy(path);
  }
  const CoordinateMatrix matrix = read_matrix_market(path);
  check_operator_shape({matrix.rows, matrix.columns});
  return to_dense(matrix);
}

ConstantMatmulOptions product_of(const Options& options) {
  ConstantMatmulOptions product{.alpha = options.number("--alpha", 1),
                                .beta = options.number("--beta", 0),
                                .name = options.text("--name", "gimmik_mm"),
                                .symmetries = options.has("--symmetries")};
  if (options.has("--dtype")) {
    const std::optional<DType> type = parse_dtype(options.text("--dtype"));
    if (!type) {
      throw Error(ErrorCode::type, fmt::format("there is no type '{}'", options.text("--dtype")),
                  "use float32, float64, complex64 or complex128");
    }
    product.dtype = *type;
  }
  return product;
}

void write_source(const HostArray& a, const Options& options) {
  const Target target = named_target(options.text("--target"));
  const ConstantMatmulOptions product = product_of(options);
  const gimmik::Variant variant = gimmik::Variants(a, product, target).at(0);
  std::string head = fmt::format(
      "// {}(n, b, ldb, c, ldc) applies a constant {} by {} matrix to n columns.\n"
      "// The rows of b and c are ldb and ldc elements apart.\n",
      product.name, a.shape()[0], a.shape()[1]);
  if (target.backend != Backend::cpu) {
    head += fmt::format("// Launch ceil(n / {}) groups of {} by {} work items.\n",
                        variant.columns_per_group, variant.block[0], variant.block[1]);
  }
  write_output(options, head + variant.source);
}

void check_and_time(const HostArray& a, const Options& options) {
  const Kernel kernel = make_constant_matmul(a, product_of(options));
  const CommandQueue queue(options.text("--device"));
  const std::int64_t rows = a.shape()[0];
  const std::int64_t terms = a.shape()[1];
  const bool reads_c = options.number("--beta", 0) != 0;
  const std::int64_t column_bytes =
      (terms + rows * (reads_c ? 2 : 1)) * kernel.variable("c").dtype.bytes();
  constexpr std::int64_t usual_bytes = 256 << 20;
  const std::int64_t width = options.count(
      "--width", usual_bytes / std::max<std::int64_t>(column_bytes, 64) / 96 * 96 + 48, 1);
  const auto of_width = [](std::int64_t n) {
    return HostArguments{{"n", HostArray(int32, {}, Number(n).as(int32).data())}};
  };

  // The reference is the product as written, before anything is done to it.
  const Kernel dense = kernel.base();
  const std::int64_t checked =
      std::min(width, 1 + (std::int64_t{1} << 24) / std::max<std::int64_t>(a.size(), 1 << 12));
  const Kernel scheduled = auto_schedule(kernel, queue.target(), {{"n", width}});
  HostArguments inputs = random_arguments(kernel, of_width(checked));
  const HostArray got =
      auto_test_vs_ref(
          scheduled, queue, scheduled,
          {.parameters = inputs, .do_check = false, .warmup_rounds = 0, .timing_seconds = 0})
          .outputs.at("c");
  inputs["A"] = std::get<HostArray>(kernel.steps().front().keywords.back().second.data);
  if (const auto mismatch = find_mismatch(got, interpret(dense, inputs).at("c"))) {
    throw Error(ErrorCode::mismatch, "the result differs from the dense product: " + *mismatch);
  }
  const AutoTestResult result = auto_test_vs_ref(
      scheduled, queue, scheduled,
      {.parameters = of_width(width),
       .op_count = {static_cast<double>(width) * static_cast<double>(column_bytes) / 1e9},
       .op_label = {"GB"},
       .do_check = false});
  fmt::print("{} by {} in {} on {} ({}), {} columns: correct, {}\n", rows, terms,
             kernel.variable("c").dtype, queue.device().id, queue.device().name, width,
             to_string(result));
}

void use_operator(const Options& options) {
  if (options.has("--target") ? options.has("--device") : options.has("--output")) {
    throw Error(ErrorCode::argument_value, "--output goes with --target, and --device with neither",
                "give --target to write source, or --device to check and time it");
  }
  const HostArray a = read_operator(options.text("matrix"));
  options.has("--target") ? write_source(a, options) : check_and_time(a, options);
}

const Command command{
    "operator",
    "Writes source for c = alpha*A*b + beta*c with a constant A, or checks and times it.",
    {{"matrix", "FILE", "A, as a Matrix Market or .npy file"},
     {"--alpha", "X", "Default: 1"},
     {"--beta", "X", "Default: 0"},
     {"--dtype", "TYPE", "float32, float64, complex64 or complex128. Default: A's"},
     {"--symmetries", "", "Factors A's symmetries, which bounds errors by norms only"},
     {"--target,-t", "TARGET", "Writes source for c, opencl, cuda or sm_NN"},
     {"--name", "NAME", "Of the function. Default: gimmik_mm"},
     {"--output,-o", "FILE", "For the source. Default: standard output"},
     device_option(),
     {"--width,-n", "N", "Columns to time. Default: 256 MB of them"}},
    use_operator};

}  // namespace
}  // namespace treadle::cli
