#include "python/convert.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "python/runtime.hpp"
#include "support/format.hpp"
#include "support/overloaded.hpp"
#include "transform/convert.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

nb::object numpy(const char* name) { return nb::module_::import_("numpy").attr(name); }

nb::object helper(const char* name) { return nb::module_::import_("treadle._convert").attr(name); }

bool is_instance(nb::handle object, nb::handle type) {
  return PyObject_IsInstance(object.ptr(), type.ptr()) == 1;
}

Value to_value(nb::handle object, int depth) {
  if (object.is_none()) {
    return {};
  }
  if (PyUnicode_CheckExact(object.ptr()) != 0) {
    return {text_of(object)};
  }
  if (PyBool_Check(object.ptr()) != 0) {
    return {object.ptr() == Py_True};
  }
  if (std::int64_t number = 0; PyLong_CheckExact(object.ptr()) != 0) {
    return nb::try_cast(object, number) ? Value{number} : Value{text_of(object)};
  }
  if (PyFloat_Check(object.ptr()) != 0) {
    return {nb::cast<double>(object)};
  }
  constexpr int deepest = 64;
  if (depth > deepest) {
    throw Error(ErrorCode::argument_value, "this argument is nested too deeply, or holds itself");
  }
  if (PyList_Check(object.ptr()) != 0 || PyTuple_Check(object.ptr()) != 0) {
    Value::List entries;
    for (const nb::handle entry : object) {
      entries.push_back(to_value(entry, depth + 1));
    }
    return {std::move(entries)};
  }
  if (nb::isinstance<Kernel>(object)) {
    return Convert<Kernel>::to(nb::cast<const Kernel&>(object));
  }
  static const nb::handle array_type = numpy("ndarray").release();
  if (is_instance(object, array_type)) {
    return {to_host_array(object)};
  }
  static const nb::handle plain = helper("plain").release();
  return to_value(plain(object), depth + 1);
}

}  // namespace

std::string text_of(nb::handle object) {
  const nb::str text(object);
  Py_ssize_t length = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
  if (bytes == nullptr) {
    throw nb::python_error();
  }
  return {bytes, static_cast<std::size_t>(length)};
}

DType to_dtype(nb::handle object) {
  if (object.is_none()) {
    return {};
  }
  // The keys are held for ever, so that no other object gets the address of one.
  static auto& seen = *new std::unordered_map<PyObject*, DType>;
  static const std::pair<PyObject* const, DType>* latest = nullptr;
  if (latest != nullptr && latest->first == object.ptr()) {
    return latest->second;
  }
  if (const auto found = seen.find(object.ptr()); found != seen.end()) {
    latest = &*found;
    return found->second;
  }
  const DType type = Convert<DType>::from({text_of(helper("type_name")(object))});
  constexpr std::size_t most_remembered = 256;
  const bool may_change = nb::isinstance<nb::list>(object) || nb::isinstance<nb::dict>(object);
  if (seen.size() < most_remembered && !may_change && !nb::isinstance<nb::str>(object)) {
    seen.emplace(object.inc_ref().ptr(), type);
  }
  return type;
}

nb::object from_dtype(DType type) {
  static auto& made = *new std::vector<std::pair<DType, nb::handle>>;
  for (const auto& [known, object] : made) {
    if (known == type) {
      return nb::borrow(object);
    }
  }
  nb::object result = nb::none();
  if (type.is_record()) {
    nb::list fields;
    for (const Record::Field& field : type.record->fields) {
      fields.append(nb::make_tuple(field.name.str(), from_dtype(field.type), field.offset));
    }
    result = helper("record_dtype")(fields, type.record->bytes);
  } else if (type.is_vector()) {
    result = helper("vector_dtype")(from_dtype(type.element()), type.lanes);
  } else if (type.known()) {
    result = helper("scalar_dtype")(to_string(type));
  }
  made.emplace_back(type, result.inc_ref());
  return result;
}

HostArray to_host_array(nb::handle object) {
  const nb::object array = helper("dense")(object);
  const nb::object bytes = array.attr("reshape")(-1).attr("view")("uint8");
  return {to_dtype(array.attr("dtype")), to_shape(array.attr("shape")),
          nb::cast<nb::ndarray<nb::ro>>(bytes).data()};
}

nb::object from_host_array(const HostArray& array) {
  const nb::object dtype = from_dtype(array.dtype());
  if (array.bytes() == 0) {
    return numpy("empty")(from_shape(array.shape()), dtype);
  }
  auto* copy = new HostArray(array);
  const nb::capsule owner(copy, [](void* held) noexcept { delete static_cast<HostArray*>(held); });
  const nb::ndarray<nb::numpy, std::uint8_t> bytes(
      array.data(), {static_cast<std::size_t>(array.bytes())}, owner);
  return nb::cast(bytes).attr("view")(dtype).attr("reshape")(from_shape(array.shape()));
}

Value to_value(nb::handle object) { return to_value(object, 0); }

nb::object from_value(const Value& value) {
  return std::visit<nb::object>(
      Overloaded{
          [](std::monostate) { return nb::none(); },
          [](const HostArray& array) { return from_host_array(array).attr("copy")(); },
          [](const std::shared_ptr<const Kernel>& kernel) { return nb::cast(Kernel(*kernel)); },
          [](const Value::List& entries) -> nb::object {
            nb::list list;
            for (const Value& entry : entries) {
              list.append(from_value(entry));
            }
            return list;
          },
          [](const auto& plain) { return nb::cast(plain); }},
      value.data);
}

Expr to_expr(nb::handle object) {
  if (nb::isinstance<Expr>(object)) {
    return nb::cast<const Expr&>(object);
  }
  if (PyBool_Check(object.ptr()) != 0) {
    return truth(object.ptr() == Py_True);
  }
  if (PyComplex_CheckExact(object.ptr()) != 0) {
    return complex(nb::cast<std::complex<double>>(object));
  }
  static const nb::handle scalar_type = numpy("generic").release();
  if (!is_instance(object, scalar_type)) {
    return Convert<Expr>::from(to_value(object));
  }
  const DType type = to_dtype(object.attr("dtype"));
  const Expr plain = to_expr(object.attr("item")());
  return type.is_bool() || plain->type.known() ? plain : with_type(plain, type);
}

nb::object from_expr(const Expr& expr) {
  if (expr.null()) {
    return nb::none();
  }
  return expr.is(Op::integer) && !expr->type.known() ? nb::cast(expr->integer)
                                                     : nb::cast(Expr(expr));
}

Names to_names(nb::handle object) { return Convert<Names>::from(to_value(object)); }

std::vector<std::string> to_texts(nb::handle object) {
  const Value value = to_value(object);
  if (const auto* text = std::get_if<std::string>(&value.data)) {
    return {*text};
  }
  return object.is_none() ? std::vector<std::string>{}
                          : Convert<std::vector<std::string>>::from(value);
}

Step to_step(std::string name, nb::handle positional, const nb::dict& keywords) {
  Step step{std::move(name)};
  for (const nb::handle value : positional) {
    step.positional.push_back(to_value(value));
  }
  for (const auto& [key, value] : keywords) {
    step.keywords.emplace_back(text_of(key), to_value(value));
  }
  return step;
}

nb::dict to_dict(const std::vector<std::pair<std::string, Value>>& values) {
  nb::dict dict;
  for (const auto& [name, value] : values) {
    dict[name.c_str()] = from_value(value);
  }
  return dict;
}

}  // namespace treadle::python
