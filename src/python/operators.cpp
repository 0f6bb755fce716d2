#include <nanobind/stl/array.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/bindings.hpp"
#include "python/convert.hpp"
#include "treadle/ops/gimmik.hpp"

namespace treadle::python {
namespace {

using Complex = std::complex<double>;

/// A matrix with the options of its product.
struct Product {
  HostArray a;
  ConstantMatmulOptions options;
};

void bind_product(nb::module_& module) {
  module.def("check_operator_shape", [](std::int64_t rows, std::int64_t columns) {
    check_operator_shape({rows, columns});
  });
  nb::class_<Product>(module, "ConstantProduct")
      .def(
          "__init__",
          [](Product* self, nb::handle a, Complex alpha, Complex beta, nb::handle dtype,
             const std::string& name, bool factor_equal) {
            new (self)
                Product{to_host_array(a), {alpha, beta, to_dtype(dtype), name, {factor_equal}}};
          },
          nb::arg("a"), nb::arg("alpha"), nb::arg("beta"), nb::arg("dtype").none(), nb::arg("name"),
          nb::arg("factor_equal") = true)
      .def("kernel", [](const Product& self) { return make_constant_matmul(self.a, self.options); })
      .def("source",
           [](const Product& self, const std::string& target) {
             return gimmik::generate_kernel(self.a, self.options, named_target(target));
           })
      .def(
          "variants",
          [](const Product& self, const std::string& name, std::optional<std::int64_t> local_bytes,
             std::optional<std::array<std::int64_t, 3>> sizes) {
            Target target = named_target(name);
            target.local_memory_bytes = local_bytes.value_or(target.local_memory_bytes);
            return gimmik::Variants(
                self.a, self.options, target,
                sizes ? std::optional(gimmik::BakedSizes{(*sizes)[0], (*sizes)[1], (*sizes)[2]})
                      : std::nullopt);
          },
          nb::arg("target"), nb::arg("local_bytes").none(), nb::arg("sizes").none());
}

void bind_operators(nb::module_& module) {
  using gimmik::Variant;
  using gimmik::Variants;
  nb::class_<Variant>(module, "ProductVariant")
      .def_ro("source", &Variant::source)
      .def_ro("schedule", &Variant::schedule)
      .def_ro("block", &Variant::block)
      .def_ro("columns_per_group", &Variant::columns_per_group)
      .def_ro("local_bytes", &Variant::local_bytes)
      .def_ro("dynamic_local_bytes", &Variant::dynamic_local_bytes);
  nb::class_<Variants>(module, "ProductVariants")
      .def("__len__", &Variants::size)
      .def("__getitem__", &Variants::at);
  bind_product(module);
}

const Bindings bindings(Stage::features, bind_operators);

}  // namespace
}  // namespace treadle::python
