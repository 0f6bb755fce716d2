#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/settings.hpp"

namespace treadle {
namespace {

struct Arguments {
  DTypes dtypes;
  bool expect_completion = false;
  std::string kernel_name;
};

Kernel add_types(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  for (const auto& [names, dtype] : arguments.dtypes) {
    for (const Symbol name : names) {
      Variable typed = kernel.variable(name);
      // A size has the index type until it is given another.
      const bool is_size = typed.kind == VariableKind::value && dtype.is_integer() &&
                           typed.dtype == kernel.settings().index_dtype;
      if (dtype.known() && typed.dtype.known() && typed.dtype != dtype && !is_size) {
        throw Error(ErrorCode::type, fmt::format("kernel '{}': '{}' is {} already, not {}",
                                                 kernel.name(), name, typed.dtype, dtype));
      }
      typed.dtype = dtype.known() ? dtype : typed.dtype;
      editor.set(std::move(typed));
    }
  }
  return editor.finish();
}

Kernel add_and_infer(const Kernel& kernel, const Arguments& arguments) {
  if (!arguments.kernel_name.empty() && arguments.kernel_name != kernel.name()) {
    throw Error(ErrorCode::unknown_name, fmt::format("kernel '{}' has no callee '{}'",
                                                     kernel.name(), arguments.kernel_name));
  }
  const Kernel given = add_types(kernel, arguments);
  return arguments.expect_completion ? infer_types(given) : infer_known_types(given);
}

Kernel preprocess(const Kernel& kernel, const Arguments& /*arguments*/) {
  return infer_known_types(expand_subst(kernel));
}

const Definition<Arguments> add_definition{"add_dtypes",
                                           Role::meaning,
                                           "Gives types to arguments and temporaries.",
                                           add_types,
                                           {{"dtype_dict", &Arguments::dtypes, Need::required}}};
const Definition<Arguments> add_and_infer_definition{
    "add_and_infer_dtypes",
    Role::meaning,
    "Gives types to some variables, and infers those of others.",
    add_and_infer,
    {{"dtype_dict", &Arguments::dtypes, Need::required},
     {"expect_completion", &Arguments::expect_completion},
     {"kernel_name", &Arguments::kernel_name}}};
const Definition<Arguments> infer_definition{
    "infer_unknown_types",
    Role::meaning,
    "Infers the types of temporaries and outputs.",
    add_and_infer,
    {{"expect_completion", &Arguments::expect_completion}}};
const Definition<Arguments> preprocess_definition{
    "preprocess_kernel", Role::schedule, "Expands rules and infers types.", preprocess, {}};

}  // namespace

Kernel add_dtypes(const Kernel& kernel, const DTypes& dtypes) {
  return add_definition(kernel, {dtypes});
}

Kernel add_and_infer_dtypes(const Kernel& kernel, const DTypes& dtypes, bool expect_completion) {
  return add_and_infer_definition(kernel, {dtypes, expect_completion});
}

Kernel infer_unknown_types(const Kernel& kernel, bool expect_completion) {
  return infer_definition(kernel, {{}, expect_completion});
}

Kernel preprocess_kernel(const Kernel& kernel) { return preprocess_definition(kernel, {}); }

}  // namespace treadle
