#include "treadle/ops/sparse.hpp"

#include <nanobind/stl/string.h>

#include <optional>
#include <string>
#include <utility>

#include "python/bindings.hpp"
#include "python/convert.hpp"
#include "python/interop.hpp"
#include "python/tune.hpp"

namespace treadle::python {
namespace {

using sparse::Matrix;

struct PythonMatrix {
  Matrix matrix;
  nb::object queue;  ///< As it was given, which decides the class of results.
};

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

/// Also takes a list.
ArrayArgument array_of(nb::handle object, const CommandQueue& queue) {
  std::optional<ArrayArgument> found = to_array(object, queue);
  return found ? *std::move(found)
               : ArrayArgument{Array::view(to_host_array(object)), Origin::numpy};
}

Number scalar_of(nb::handle object) {
  if (PyFloat_CheckExact(object.ptr()) != 0) {
    return nb::cast<double>(object);
  }
  if (std::int64_t value = 0; nb::try_cast(object, value, false)) {
    return value;
  }
  const HostArray scalar = to_host_array(object);
  if (!scalar.shape().empty()) {
    throw nb::type_error("alpha and beta must be numbers");
  }
  return {scalar.dtype(), scalar.data()};
}

sparse::MatrixOptions options_of(nb::handle target) {
  return {target.is_none() ? std::nullopt : std::optional(named_target(text_of(target)))};
}

template <class Entries>
PythonMatrix from_arrays(nb::handle queue, nb::handle target, std::int64_t rows,
                         std::int64_t columns, nb::handle row_part, nb::handle colidx,
                         nb::handle values) {
  const CommandQueue device = to_queue(queue);
  const Entries entries{rows, columns, array_of(row_part, device).array,
                        array_of(colidx, device).array, array_of(values, device).array};
  const sparse::MatrixOptions options = options_of(target);
  return {without_gil([&] { return Matrix(device, entries, options); }), nb::borrow(queue)};
}

PythonMatrix from_file(nb::handle queue, nb::handle target, const nb::bytes& name) {
  const CommandQueue device = to_queue(queue);
  const std::filesystem::path path = name.c_str();
  const sparse::MatrixOptions options = options_of(target);
  return {without_gil([&] { return Matrix(device, path, options); }), nb::borrow(queue)};
}

nb::object matvec(const PythonMatrix& self, nb::handle x, nb::handle out, nb::handle alpha,
                  nb::handle beta) {
  const CommandQueue& queue = self.matrix.queue();
  const ArrayArgument input = array_of(x, queue);
  sparse::ProductOptions options{.alpha = scalar_of(alpha), .beta = scalar_of(beta)};
  if (!out.is_none()) {
    std::optional<ArrayArgument> given = to_array(out, queue);
    if (!given) {
      throw nb::type_error("'out' must be an array");
    }
    options.out = std::move(given->array);
  }
  Array y = without_gil([&] { return self.matrix.matvec(input.array, options); });
  if (options.out) {
    return nb::borrow(out);
  }
  return input.origin == Origin::numpy ? to_numpy(std::move(y))
                                       : from_array(std::move(y), self.queue);
}

void set_values(const PythonMatrix& self, nb::handle values) {
  const Array array = array_of(values, self.matrix.queue()).array;
  without_gil([&] { self.matrix.set_values(array); });
}

std::optional<Array> vector_of(const PythonMatrix& self, nb::handle x) {
  return x.is_none() ? std::nullopt : std::optional(array_of(x, self.matrix.queue()).array);
}

PythonMatrix tune(const PythonMatrix& self, nb::handle x, double budget, nb::handle progress,
                  bool remember) {
  const std::optional<Array> given = vector_of(self, x);
  TuneOptions options = tune_options(budget);
  options.remember = remember;
  options.progress_bar = progress.is_none() ? options.progress_bar : bool(nb::bool_(progress));
  return {without_gil([&] { return self.matrix.tune(given, options); }), self.queue};
}

Explanation explain(const PythonMatrix& self, nb::handle x) {
  const std::optional<Array> given = vector_of(self, x);
  return without_gil([&] { return self.matrix.explain(given); });
}

nb::tuple to_csr(const PythonMatrix& self) {
  const sparse::Csr csr = without_gil([&] { return self.matrix.to_csr(); });
  return nb::make_tuple(to_numpy(csr.values), to_numpy(csr.colidx), to_numpy(csr.rowptr));
}

template <Matrix (Matrix::*derive)() const>
PythonMatrix derived(const PythonMatrix& self) {
  return {without_gil([&] { return (self.matrix.*derive)(); }), self.queue};
}

nb::tuple csr_to_sell(std::int64_t rows, nb::handle rowptr, nb::handle colidx, nb::handle values,
                      int height) {
  const CommandQueue& host = CommandQueue::host();
  const sparse::Csr csr{rows, 0, array_of(rowptr, host).array, array_of(colidx, host).array,
                        array_of(values, host).array};
  const sparse::Sell sell = without_gil(
      [&] { return sparse::csr_to_sell(rows, csr.rowptr, csr.colidx, csr.values, height); });
  return nb::make_tuple(sell.slice_count, from_host_array(sell.colidx),
                        from_host_array(sell.sliceptr), from_host_array(sell.slicecol),
                        from_host_array(sell.values));
}

const Bindings bindings(Stage::features, [](nb::module_& module) {
  using Self = const PythonMatrix&;
  const auto any = [] { return nb::arg().none(); };
  nb::class_<PythonMatrix>(module, "SparseMatrix")
      .def_static("from_csr", from_arrays<sparse::Csr>, any(), any(), any(), any(), any(), any(),
                  any())
      .def_static("from_coo", from_arrays<sparse::Coo>, any(), any(), any(), any(), any(), any(),
                  any())
      .def_static("from_file", from_file, any(), any(), any())
      .def("matvec", matvec, any(), any(), any(), any())
      .def("tune", tune, any(), any(), any(), any())
      .def("explain", explain, any())
      .def("set_values", set_values)
      .def("to_csr", to_csr)
      .def("transpose", derived<&Matrix::transpose>)
      .def("adjoint", derived<&Matrix::adjoint>)
      .def("shape",
           [](Self self) { return nb::make_tuple(self.matrix.rows(), self.matrix.columns()); })
      .def("dtype", [](Self self) { return from_dtype(self.matrix.dtype()); })
      .def("queue", [](Self self) { return self.matrix.queue(); })
      .def("nnz", [](Self self) { return self.matrix.nnz(); })
      .def("nbytes", [](Self self) { return self.matrix.nbytes(); })
      .def("format", [](Self self) { return self.matrix.format(); })
      .def("kernel", [](Self self) { return self.matrix.kernel(); });
  module.def("csr_to_sell", csr_to_sell);
});

}  // namespace
}  // namespace treadle::python
