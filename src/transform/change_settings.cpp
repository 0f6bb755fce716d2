#include <string>

#include "parse/declarations.hpp"
#include "parse/lexer.hpp"
#include "support/format.hpp"
#include "transform/definition.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/functions.hpp"

namespace treadle {
namespace {

struct Changes {
  NamedValues values;
};

Kernel change(const Kernel& kernel, const Changes& changes) {
  KernelEditor editor(kernel);
  Settings& settings = editor.settings();
  for (const auto& [name, value] : changes.values) {
    KernelOptions given;
    set_kernel_option(given, name, value);
    if (name == "name" && is_identifier(given.name)) {
      settings.name = given.name;
    } else if (name == "target") {
      settings.target = given.target;
    } else if (name == "options") {
      settings.options = given.options;
    } else if (name == "silenced_warnings") {
      settings.silenced_warnings = given.silenced_warnings;
    } else if (name == "preambles") {
      settings.preambles = given.preambles;
    } else {
      throw Error(ErrorCode::argument_value,
                  fmt::format("change_settings() cannot set {} to {}", name, to_string(value)),
                  "it takes a name, target, options, silenced_warnings and preambles");
    }
  }
  return editor.finish();
}

const Definition<Changes> change_definition{
    "change_settings",
    Role::meaning,
    "Replaces the kernel's name, target, options, silenced_warnings or preambles.",
    change,
    {{"values", &Changes::values, Need::keywords}}};

Kernel add_function(const Kernel& kernel, const UserFunction& function) {
  // The same checks as for one in a kernel file.
  UserFunction checked = declared_function(declaration_of(function));
  KernelEditor editor(kernel);
  std::vector<UserFunction>& functions = editor.settings().functions;
  std::erase_if(functions, [&](const UserFunction& other) {
    return other.name == function.name && other.parameters == function.parameters;
  });
  functions.push_back(std::move(checked));
  return editor.finish();
}

const Definition<UserFunction> function_definition{
    "register_function",
    Role::meaning,
    "Lets statements call a function of your own, given its types and its source in C.",
    add_function,
    {{"name", &UserFunction::name, Need::required},
     {"parameters", &UserFunction::parameters, Need::required},
     {"result", &UserFunction::result, Need::required},
     {"source", &UserFunction::source},
     {"name_in_source", &UserFunction::name_in_source}}};

}  // namespace

Kernel change_settings(const Kernel& kernel, const NamedValues& values) {
  return change_definition(kernel, {values});
}

Kernel register_function(const Kernel& kernel, const UserFunction& function) {
  return function_definition(kernel, function);
}

}  // namespace treadle
