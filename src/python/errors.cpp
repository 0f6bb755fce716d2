#include <exception>
#include <string>

#include "python/bindings.hpp"
#include "treadle/support/error.hpp"

namespace treadle::python {
namespace {

/// Messages quote the user's bytes, which need not be UTF-8.
nb::object decoded(std::string_view text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object raised =
        nb::module_::import_("treadle.diagnostic")
            .attr("error")(decoded(to_string(error.code())), decoded(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

const Bindings bindings{Stage::errors, [](nb::module_&) {
                          // Types and functions are cached in statics for the life of the process.
                          nb::set_leak_warnings(false);
                          nb::register_exception_translator(translate);
                        }};

}  // namespace
}  // namespace treadle::python
