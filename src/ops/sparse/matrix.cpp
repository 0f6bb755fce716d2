#include <algorithm>
#include <array>
#include <complex>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include "ops/sparse/product.hpp"
#include "ops/sparse/storage.hpp"
#include "runtime/executor/passed.hpp"
#include "support/format.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/sparse.hpp"
#include "treadle/runtime/executor.hpp"
#include "treadle/support/error.hpp"
#include "tune/search.hpp"
#include "tune/work.hpp"

namespace treadle::sparse {
namespace {

/// The matrix with one set of values.
struct Stored {
  Pattern pattern;
  Values values;

  /// By their names in the kernel.
  [[nodiscard]] std::vector<std::pair<Symbol, Array*>> arrays() {
    return {{"slices", &pattern.slices},
            {"diagonals", &pattern.diagonals},
            {"lanes", &pattern.lanes},
            {"near_first", &pattern.near_first},
            {"near", &pattern.near},
            {"far", &pattern.far},
            {"long_rows", &pattern.long_rows},
            {"shared", &values.shared},
            {"table", &values.table},
            {"codes", &values.codes},
            {"own", &values.own},
            {"shares", &pattern.shares}};
  }

  void move_to(const CommandQueue& queue) {
    for (const auto& [name, array] : arrays()) {
      *array = moved_to(queue, *array);
    }
  }

  static Array moved_to(const CommandQueue& queue, const Array& array) {
    return array.context().shares_memory_with(queue.context()) ? array : to_device(queue, array);
  }
};

/// Matrices of one kind share their kernels.
const Executor& executor_for(const Product& product) {
  static std::mutex mutex;
  static auto& executors = *new std::map<Product, Executor>;  // Outlives the drivers' clean-up.
  const std::scoped_lock lock(mutex);
  const auto found = executors.find(product);
  return found != executors.end()
             ? found->second
             : executors
                   .emplace(product, Executor(schedule_product(write_product(product), product)))
                   .first->second;
}

/// Scalars are weak: they change the kind of the result, but not its precision.
DType with_scalar(DType type, const Number& scalar) {
  if (scalar.dtype().is_complex()) {
    return promote(type, type.is_float() || type.is_complex() ? complex64 : complex128);
  }
  if (scalar.dtype().is_float()) {
    return type.is_float() || type.is_complex() ? type : float64;
  }
  return type.is_bool() ? int64 : type;
}

Scaling scaling_of(const ProductOptions& options) {
  return options.beta.to_complex() != 0.0    ? Scaling::update
         : options.alpha.to_complex() != 1.0 ? Scaling::alpha
                                             : Scaling::none;
}

DType result_type(DType values, DType x, const ProductOptions& options) {
  if (x.is_record() || x.is_vector()) {
    throw Error(ErrorCode::argument_type, fmt::format("x is of type {}", x), "give numbers");
  }
  DType type = promote(values, x);
  type = type == float16 || type == bfloat16 ? float32 : type;
  if (scaling_of(options) != Scaling::none) {
    type = with_scalar(type, options.alpha);
    type = scaling_of(options) == Scaling::update ? with_scalar(type, options.beta) : type;
  }
  if (!options.out) {
    return type;
  }
  const DType given = options.out->dtype();
  if (given.is_record() || given.is_vector() || promote(type, given) != given) {
    throw Error(
        ErrorCode::argument_type,
        fmt::format("the product is of type {}, which 'out' of type {} cannot hold", type, given),
        fmt::format("give an 'out' of type {}", type));
  }
  return given;
}

Shape result_shape(const Pattern& pattern, const Array& x, const ProductOptions& options) {
  const auto refuse = [&](std::string_view name, const Array& array, std::string help) {
    throw Error(ErrorCode::argument_value,
                fmt::format("{} has shape ({}), and the matrix is {} x {}", name,
                            fmt::join(array.shape(), ", "), pattern.rows, pattern.columns),
                std::move(help));
  };
  if (x.ndim() < 1 || x.ndim() > 2 || x.shape()[0] != pattern.columns) {
    refuse("x", x, fmt::format("give an x of shape ({0}) or ({0}, k)", pattern.columns));
  }
  Shape shape = x.shape();
  shape[0] = pattern.rows;
  if (options.out && options.out->shape() != shape) {
    refuse("'out'", *options.out, fmt::format("give one of shape ({})", fmt::join(shape, ", ")));
  }
  if (!options.out && scaling_of(options) == Scaling::update) {
    throw Error(ErrorCode::missing_argument, "beta is not zero, but there is no y",
                "pass y as 'out'");
  }
  return shape;
}

int width_for(const Array& x) {
  const std::int64_t sides = x.ndim() == 1 ? 0 : x.shape()[1];
  return sides <= few_sides ? static_cast<int>(sides) : sides <= 8 ? 8 : 16;
}

Coo transposed(const Csr& csr) {
  const Array rowidx = host_array(csr.colidx.shape(), int32);
  const auto* starts = data_of<const std::int64_t>(csr.rowptr);
  for (std::int32_t row = 0; row < csr.rows; ++row) {
    std::fill_n(data_of<std::int32_t>(rowidx) + starts[row], starts[row + 1] - starts[row], row);
  }
  return {csr.columns, csr.rows, csr.colidx, rowidx, csr.values};
}

template <class Real>
void conjugate(const Array& values) {
  auto* first = data_of<std::complex<Real>>(values);
  std::transform(first, first + values.size(), first, [](auto z) { return std::conj(z); });
}

}  // namespace

struct Matrix::State {
  struct Prepared {
    const Executor* executor;
    Arguments arguments;  ///< Those that belong to the matrix.
  };

  CommandQueue queue;
  Target target;
  ValueOrder order;
  std::int64_t entries;
  DType dtype;
  Departure departure;
  std::mutex mutex{};  ///< Guards what follows.
  Stored stored;
  std::map<Request, std::shared_ptr<const Prepared>> prepared{};

  static std::shared_ptr<State> convert(const CommandQueue& queue, SortedRows rows,
                                        const Array& values, const MatrixOptions& options,
                                        const Departure& departure = {}) {
    const Target target = options.target.value_or(queue.target());
    const std::int64_t entries = rows.entries();
    const Array given = host_values(values);
    const DType dtype = given.dtype();
    Tuning tuning = tuning_for(target, dtype, rows);
    if (departure.store != nullptr) {
      departure.store(tuning);
    }
    Pattern pattern = make_pattern(rows, tuning, dtype.bytes());
    rows.colidx = rows.rowptr;  // Frees a sorted copy before the values need room.
    Values numbers = make_values(pattern, given, rows.order);
    std::shared_ptr<State> state(new State{.queue = queue,
                                           .target = target,
                                           .order = rows.order,
                                           .entries = entries,
                                           .dtype = dtype,
                                           .departure = departure,
                                           .stored = {std::move(pattern), std::move(numbers)}});
    state->stored.move_to(queue);
    return state;
  }

  /// The same matrix, given as `entries`, stored anew.
  std::shared_ptr<State> reconverted(const Csr& entries, const Departure& change) const {
    auto state = convert(queue, sort_rows(entries), entries.values, {target}, change);
    // New values still come in the order, and at the positions, of those that were first given.
    Pattern& pattern = state->stored.pattern;
    state->order = order;
    pattern.rowptr = stored.pattern.rowptr;
    for (Run& piece : pattern.pieces) {
      piece.start += *data_of<const std::int64_t>(pattern.rowptr);
    }
    return state;
  }

  /// `x` on the device, or else a random vector.
  Array trial_vector(const std::optional<Array>& x) const {
    const DType type = dtype.is_float() || dtype.is_complex() ? dtype : float64;
    return x ? Stored::moved_to(queue, *x)
             : PhiloxGenerator(0).uniform(queue, {stored.pattern.columns}, type);
  }

  Stored snapshot() {
    const std::scoped_lock lock(mutex);
    return stored;
  }

  std::shared_ptr<const Prepared> prepare(const Request& request) {
    const std::scoped_lock lock(mutex);
    std::shared_ptr<const Prepared>& known = prepared[request];
    if (!known) {
      Product product = plan_product(target, stored.pattern, stored.values, request);
      if (departure.plan != nullptr) {
        departure.plan(product);
      }
      Prepared call{&executor_for(product), {}};
      const Kernel& kernel = call.executor->kernel();
      for (const auto& [name, array] : stored.arrays()) {
        if (kernel.find_variable(name) != nullptr) {
          call.arguments.emplace_back(name, *array);
        }
      }
      if (stored.pattern.piece_slices > 0) {
        call.arguments.emplace_back("piece_slices", Number::weak(stored.pattern.piece_slices));
      }
      known = std::make_shared<const Prepared>(std::move(call));
    }
    return known;
  }

  /// Gives `action` the kernel of a product and all its arguments.
  template <class Action>
  auto with_call(const Array& x, const Array& y, const ProductOptions& options,
                 const Action& action) {
    static const std::array<Symbol, 4> names{"y", "x", "alpha", "beta"};
    const Scaling scaling = scaling_of(options);
    const auto call = prepare({x.dtype().scalar, y.dtype().scalar, scaling, width_for(x)});
    runtime::PassedList arguments(call->arguments.size() + names.size());
    for (const Argument& argument : call->arguments) {
      arguments.add(runtime::Passed::of(argument));
    }
    arguments.add(runtime::Passed::of(names[0], y));
    if (entries > 0) {
      arguments.add(runtime::Passed::of(names[1], x));
    }
    runtime::ArgumentRoom<Number, 2> factors(2);
    if (scaling != Scaling::none) {
      arguments.add({names[2], &factors.add(options.alpha.as(y.dtype()))});
    }
    if (scaling == Scaling::update) {
      arguments.add({names[3], &factors.add(options.beta.as(y.dtype()))});
    }
    return action(*call->executor, std::span<const runtime::Passed>(arguments));
  }

  void multiply(const Array& x, const Array& y, const ProductOptions& options) {
    with_call(x, y, options, [&](const Executor& executor, auto arguments) {
      runtime::call(executor.kernel(), queue, arguments, {});
    });
  }
};

Matrix::Matrix(const CommandQueue& queue, const Csr& matrix, const MatrixOptions& options)
    : Matrix(State::convert(queue, sort_rows(matrix), matrix.values, options)) {}

Matrix::Matrix(const CommandQueue& queue, const Coo& matrix, const MatrixOptions& options)
    : Matrix(State::convert(queue, sort_rows(matrix), matrix.values, options)) {}

Matrix::Matrix(const CommandQueue& queue, const CoordinateMatrix& matrix,
               const MatrixOptions& options)
    : Matrix(queue,
             Coo{matrix.rows, matrix.columns, Array::view(HostArray(matrix.row)),
                 Array::view(HostArray(matrix.column)), Array::view(matrix.values)},
             options) {}

Matrix::Matrix(const CommandQueue& queue, const std::filesystem::path& path,
               const MatrixOptions& options)
    : Matrix(queue, read_matrix_market(path), options) {}

const CommandQueue& Matrix::queue() const { return state_->queue; }
std::int64_t Matrix::rows() const { return state_->stored.pattern.rows; }
std::int64_t Matrix::columns() const { return state_->stored.pattern.columns; }
std::int64_t Matrix::nnz() const { return state_->entries; }
DType Matrix::dtype() const { return state_->dtype; }

std::int64_t Matrix::nbytes() const {
  const std::scoped_lock lock(state_->mutex);
  std::int64_t bytes = 0;
  for (const auto& [name, array] : state_->stored.arrays()) {
    bytes += array->nbytes();
  }
  return bytes;
}

std::string Matrix::format() const {
  const std::scoped_lock lock(state_->mutex);
  return describe(state_->stored.pattern, state_->stored.values);
}

Array Matrix::matvec(const Array& x, const ProductOptions& options) const {
  const DType type = result_type(dtype(), x.dtype(), options);
  Shape shape = result_shape(state_->stored.pattern, x, options);
  const bool by_columns = x.ndim() == 2 && x.layout().is_contiguous(Order::column_major);
  Array y = options.out ? *options.out
                        : Array(queue(), std::move(shape), type,
                                by_columns ? Order::column_major : Order::row_major);
  if (y.size() == 0) {
    return y;
  }
  if (by_columns && !x.may_overlap(y)) {
    for (std::int64_t side = 0; side < x.shape()[1]; ++side) {
      state_->multiply(x.at(1, side), y.at(1, side), options);
    }
  } else {
    state_->multiply(x, y, options);
  }
  return y;
}

Kernel Matrix::kernel() const {
  return state_->prepare({dtype().scalar, dtype().scalar})->executor->kernel();
}

Matrix Matrix::tune(const std::optional<Array>& x, const TuneOptions& options) const {
  const Array given = state_->trial_vector(x);
  const Csr entries = to_csr();
  const std::vector<Departure> departures = departures_for(state_->target);
  const auto applies = [&](const std::string& name) {
    return std::ranges::count(departures, name, &Departure::name) > 0;
  };
  const auto matrix_of = [&](const std::string& name) {
    return Matrix(
        state_->reconverted(entries, *std::ranges::find(departures, name, &Departure::name)));
  };
  const auto others = [&] {
    std::vector<std::string> names;
    for (const Departure& departure : std::span(departures).subspan(1)) {
      names.emplace_back(departure.name);
    }
    return names;
  };
  const auto start = [&](const std::string& name) {
    const Matrix matrix = matrix_of(name);
    const ProductOptions into{.out = matrix.matvec(given)};
    return tuning::Contender{[=] { matrix.matvec(given, into); }, {*into.out}};
  };
  const std::string subject =
      fmt::format("{} {} {} {} {} {} {}", format(), dtype(), size_class(rows()),
                  size_class(columns()), size_class(nnz()), given.dtype(), width_for(given));
  return matrix_of(tuning::search(queue(),
                                  {.name = "sparse_product",
                                   .subject = subject,
                                   .first = std::string(departures.front().name),
                                   .others = others,
                                   .start = start,
                                   .applies = applies},
                                  options));
}

Explanation Matrix::explain(const std::optional<Array>& x) const {
  const Array given = state_->trial_vector(x);
  const auto [executor, arguments] =
      state_->with_call(given, matvec(given), {}, [](const Executor& chosen, auto passed) {
        return std::pair(&chosen, runtime::owning(passed));
      });
  const std::int64_t sides = given.ndim() == 2 ? given.shape()[1] : 1;
  const double each = dtype().is_complex() ? 8 : 2;
  Explanation result = tuning::explain_counted(executor->kernel(), queue(), arguments,
                                               each * static_cast<double>(nnz() * sides), dtype());
  result.notes.insert(result.notes.begin(), "stored in " + format());
  return result;
}

void Matrix::set_values(const Array& values) const {
  if (values.dtype() != dtype()) {
    throw Error(ErrorCode::argument_type,
                fmt::format("the new values are {} and the matrix's {}", values.dtype(), dtype()),
                "convert them, or make a new matrix");
  }
  const CommandQueue& host = CommandQueue::host();
  Pattern pattern = state_->snapshot().pattern;
  // A copy, since products on other threads go on reading the old slices.
  pattern.slices = to_device(host, pattern.slices);
  pattern.diagonals = Stored::moved_to(host, pattern.diagonals);
  pattern.lanes = Stored::moved_to(host, pattern.lanes);
  Values numbers = make_values(pattern, values, state_->order);

  const std::scoped_lock lock(state_->mutex);
  state_->prepared.clear();
  state_->stored.pattern.slices = pattern.slices;
  state_->stored.values = std::move(numbers);
  state_->stored.move_to(queue());
}

Csr Matrix::to_csr() const {
  Stored stored = state_->snapshot();
  stored.move_to(CommandQueue::host());
  return decode(stored.pattern, stored.values);
}

Matrix Matrix::transpose() const { return {queue(), transposed(to_csr())}; }

Matrix Matrix::adjoint() const {
  const Coo entries = transposed(to_csr());
  if (dtype() == complex64) {
    conjugate<float>(entries.values);
  } else if (dtype() == complex128) {
    conjugate<double>(entries.values);
  }
  return {queue(), entries};
}

}  // namespace treadle::sparse
