#pragma once

#include <string>
#include <utility>
#include <vector>

#include "python/bindings.hpp"
#include "treadle/ir/expr.hpp"
#include "treadle/ir/step.hpp"

// Between Python's objects and the library's values. Each throws Error for an object of another
// kind. Kernel and Expr are bound classes: reach them with `nb::cast` and `nb::type`.

namespace treadle::python {

/// From what `numpy.dtype` takes, a name that `parse_dtype` takes, or one of PyOpenCL's vector
/// types. None and `auto` give the unknown type. A `numpy.dtype` that was seen before is a look-up.
[[nodiscard]] DType to_dtype(nb::handle object);
/// A `numpy.dtype`, equal to PyOpenCL's for a vector; None for the unknown type.
[[nodiscard]] nb::object from_dtype(DType type);

/// A copy of what `numpy.asarray` takes, in any layout and byte order.
[[nodiscard]] HostArray to_host_array(nb::handle object);
/// A `numpy.ndarray` that shares the elements.
[[nodiscard]] nb::object from_host_array(const HostArray& array);

/// Types, expressions, tags and address spaces become their text; sets are sorted.
[[nodiscard]] Value to_value(nb::handle object);
[[nodiscard]] nb::object from_value(const Value& value);

[[nodiscard]] Step to_step(std::string name, nb::handle positional, const nb::dict& keywords);
[[nodiscard]] nb::dict to_dict(const std::vector<std::pair<std::string, Value>>& values);

/// From an Expr, text or a number. A NumPy scalar keeps its type, and None is null.
[[nodiscard]] Expr to_expr(nb::handle object);
/// An int for a plain integer, None for null, else an Expr.
[[nodiscard]] nb::object from_expr(const Expr& expr);

/// From "a, b" or an iterable of names. None is empty.
[[nodiscard]] Names to_names(nb::handle object);
/// From one string or an iterable of them. None is empty.
[[nodiscard]] std::vector<std::string> to_texts(nb::handle object);

/// The `str` of an object.
[[nodiscard]] std::string text_of(nb::handle object);

}  // namespace treadle::python
