#include <unistd.h>

#include <algorithm>
#include <complex>
#include <optional>
#include <random>
#include <vector>

#include "cli/command.hpp"
#include "support/format.hpp"
#include "treadle/io/npy.hpp"
#include "treadle/ops/sparse.hpp"
#include "treadle/support/error.hpp"
#include "treadle/verify/auto_test.hpp"

namespace treadle::cli {
namespace {

using Complex = std::complex<double>;

/// The file of `option`, which may be given for `name` alone.
std::optional<std::string> file_of(const Options& options, std::string_view option,
                                   const std::string& name) {
  const auto files = options.pairs(option);
  if (files.size() != files.count(name)) {
    throw Error(ErrorCode::unknown_argument, fmt::format("{} takes only '{}' here", option, name),
                fmt::format("write {} {}=FILE.npy", option, name));
  }
  return files.empty() ? std::nullopt : std::optional(files.at(name));
}

HostArray random_vector(std::int64_t length) {
  std::mt19937_64 bits;  // NOLINT(*-seed): each run checks the same product.
  std::vector<double> x(length);
  std::ranges::generate(x, [&] { return std::uniform_real_distribution()(bits); });
  return HostArray(x);
}

/// The product straight from the file's entries, in type `Sum`.
template <class Value, class Sum>
HostArray plain_product(const CoordinateMatrix& entries, const HostArray& vector) {
  const auto values = entries.values.values<const Value>();
  const auto x = vector.values<const double>();
  std::vector<Sum> y(entries.rows);
  for (std::size_t k = 0; k < values.size(); ++k) {
    y[entries.row[k]] += static_cast<Sum>(values[k]) * x[entries.column[k]];
  }
  return HostArray(y);
}

HostArray check_and_time(const sparse::Matrix& matrix, const CoordinateMatrix& entries) {
  const HostArray vector = random_vector(matrix.columns());
  const Array x = to_device(matrix.queue(), vector);
  const Array y = matrix.matvec(x);
  const auto reference = matrix.dtype() == complex128 ? plain_product<Complex, Complex>
                         : matrix.dtype() == int64    ? plain_product<std::int64_t, double>
                                                      : plain_product<double, double>;
  if (const std::optional<std::string> fault = find_mismatch(y.get(), reference(entries, vector))) {
    throw Error(
        {.code = ErrorCode::mismatch, .message = "the product is wrong", .witness = *fault});
  }
  const double flops = static_cast<double>(matrix.nnz()) * (matrix.dtype().is_complex() ? 4 : 2);
  const auto bytes = static_cast<double>(matrix.nbytes() + x.nbytes() + y.nbytes());
  const sparse::ProductOptions options{.out = y};
  const AutoTestResult result =
      time_calls(matrix.queue(), [&] { matrix.matvec(x, options); },
                 {.op_count = {flops / 1e9, bytes / 1e9}, .op_label = {"GFlops", "GB"}});
  const Device& device = matrix.queue().device();
  fmt::print("product on {} ({}): correct, {}\n", device.id, device.name, to_string(result));
  return y.get();
}

void multiply(const Options& options) {
  const std::optional<std::string> input = file_of(options, "--input", "x");
  const std::optional<std::string> output = file_of(options, "--output", "y");
  const CommandQueue queue(options.text("--device"));
  const CoordinateMatrix entries = read_matrix_market(options.text("file"));
  sparse::Matrix matrix(queue, entries);
  if (options.has("--tune")) {
    matrix = matrix.tune(
        {}, {.budget = options.number("--tune", 0), .progress_bar = isatty(STDERR_FILENO) != 0});
  }
  fmt::print("{} x {}, {} entries of {} in {} bytes\n{}\n", matrix.rows(), matrix.columns(),
             matrix.nnz(), matrix.dtype(), matrix.nbytes(), matrix.format());
  const HostArray y =
      input ? matrix.matvec(Array::view(read_npy(*input))).get() : check_and_time(matrix, entries);
  if (output) {
    write_npy(*output, y);
  } else if (input) {
    fmt::print("y: {} ({}); write it with --output y=FILE.npy\n", y.dtype(),
               fmt::join(y.shape(), ", "));
  }
}

const Command command{
    "spmv",
    "Multiplies a sparse matrix by a vector. With no input it checks and times the product.",
    {{"file", "FILE", "The matrix, as a Matrix Market file"},
     device_option(),
     {"--tune", "SECONDS", "First searches so long for a faster storage and schedule"},
     {"--input,-i", "x=FILE", "The vector, or one in each column, as a .npy file"},
     {"--output,-o", "y=FILE", "Writes the product as a .npy file"}},
    multiply};

}  // namespace
}  // namespace treadle::cli
