#include "treadle/transform/callees.hpp"

#include <algorithm>
#include <map>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/inline_call.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

using Callees = std::vector<std::shared_ptr<const Kernel>>;

struct Arguments {
  Symbol name;
  Symbol new_name;
  bool existing_ok = false;
  std::vector<Kernel> kernels;
  Names packed;
  Names unpacked;
};

const Kernel* find_callee(const Callees& callees, Symbol name) {
  const auto found = std::ranges::find(callees, name.str(), &Kernel::name);
  return found == callees.end() ? nullptr : found->get();
}

const Kernel& callee_named(const Kernel& kernel, Symbol name) {
  if (const Kernel* callee = find_callee(kernel.settings().callees, name)) {
    return *callee;
  }
  std::vector<std::string> valid;
  std::ranges::transform(kernel.settings().callees, std::back_inserter(valid), &Kernel::name);
  throw Error(ErrorCode::unknown_name,
              fmt::format("kernel '{}' has no callee '{}'", kernel.name(), name),
              valid.empty() ? "add it with merge" : suggest(name.str(), valid));
}

/// The statements that call a function of this name.
std::vector<const Statement*> calls_of(const Kernel& kernel, Symbol name) {
  std::vector<const Statement*> users = users_through_rules(kernel, {name});
  return kernel.has_name(name) ? std::vector<const Statement*>{} : users;
}

/// Inlines calls, with each callee's own calls inlined first.
class Flattener {
 public:
  explicit Flattener(const Callees& callees) : callees_(callees) {}

  Kernel inline_one(Kernel caller, const Kernel& callee) {
    const Symbol name = callee.name();
    for (const Symbol id : ids_of(calls_of(caller, name))) {
      const Statement call = expand_rules(caller, caller.statement(id));
      int count = 0;
      for_each_expression(call, [&](const Expr& expr) {
        visit(expr,
              [&](const Expr& e) { count += static_cast<int>(e.is(Op::call) && e->name == name); });
      });
      if (count != 1 || !call.value.is(Op::call) || call.value->name != name || call.atomic) {
        refuse(caller, call,
               fmt::format("a call of '{}' must be the whole right side of a statement", name),
               "assign its result to a temporary first");
      }
      caller = inline_call(caller, id, flat(callee));
    }
    return caller;
  }

  Kernel inline_all(Kernel caller) {
    for (const auto& callee : callees_) {
      caller = inline_one(caller, *callee);
    }
    return caller;
  }

 private:
  const Kernel& flat(const Kernel& callee) {
    const auto [entry, is_new] = flat_.try_emplace(callee.name());
    if (is_new) {
      entry->second = inline_all(expand_subst(callee));
    }
    if (!entry->second) {
      throw Error(ErrorCode::definition, fmt::format("callee '{}' calls itself", callee.name()));
    }
    return *entry->second;
  }

  const Callees& callees_;
  std::map<std::string, std::optional<Kernel>> flat_;
};

Kernel with_callees(const Kernel& kernel, Callees callees) {
  KernelEditor editor(kernel);
  editor.settings().callees = std::move(callees);
  return editor.finish();
}

Kernel inline_named(const Kernel& kernel, const Arguments& arguments) {
  return Flattener(kernel.settings().callees)
      .inline_one(kernel, callee_named(kernel, arguments.name));
}

Kernel add_callees(const Kernel& kernel, const Arguments& arguments) {
  Callees callees = kernel.settings().callees;
  const auto add = [&](const Kernel& callee) {
    const Kernel* known = find_callee(callees, callee.name());
    if (callee.name() == kernel.name() || (known != nullptr && !(*known == callee))) {
      refuse(kernel, fmt::format("two different kernels are named '{}'", callee.name()),
             "give each its own name, or call rename_callable");
    }
    if (known == nullptr) {
      callees.push_back(std::make_shared<const Kernel>(callee));
    }
  };
  for (const Kernel& each : arguments.kernels) {
    add(each.settings().callees.empty() ? each : with_callees(each, {}));
    for (const auto& inner : each.settings().callees) {
      add(*inner);
    }
  }
  return with_callees(kernel, std::move(callees));
}

Kernel renamed(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  if (kernel.name() == arguments.name.str()) {
    editor.settings().name = arguments.new_name.str();
  }
  if (!kernel.has_name(arguments.name)) {
    map_users(kernel, editor, {arguments.name},
              [&](const Expr& e) { return rename_all(e, {{arguments.name, arguments.new_name}}); });
  }
  return editor.finish();
}

Kernel rename(const Kernel& kernel, const Arguments& given) {
  const Callees& callees = kernel.settings().callees;
  const auto is_taken = [&](Symbol name) {
    return name.str() == kernel.name() || find_callee(callees, name) != nullptr;
  };
  if (!is_taken(given.name)) {
    static_cast<void>(callee_named(kernel, given.name));
  }
  Arguments arguments = given;
  for (int k = 0; given.new_name.empty() && (k == 0 || is_taken(arguments.new_name)); ++k) {
    arguments.new_name = fmt::format("{}_{}", given.name, k);
  }
  if (is_taken(arguments.new_name) && !given.existing_ok) {
    refuse(kernel, fmt::format("there is a kernel '{}' already", arguments.new_name));
  }
  Callees result;
  for (const auto& callee : callees) {
    if (callee->name() != arguments.new_name.str()) {
      result.push_back(std::make_shared<const Kernel>(renamed(*callee, arguments)));
    }
  }
  return with_callees(renamed(kernel, arguments), std::move(result));
}

Kernel check_callee(const Kernel& kernel, const Arguments& arguments) {
  static_cast<void>(callee_named(kernel, arguments.name));
  return kernel;
}

const Definition<Arguments> pack_definition{
    "pack_and_unpack_args_for_call",
    Role::schedule,
    "Changes nothing: a callee is inlined, and works on slices of any layout where they are.",
    check_callee,
    {{"call_name", &Arguments::name, Need::required},
     {"args_to_pack", &Arguments::packed},
     {"args_to_unpack", &Arguments::unpacked}}};
const Definition<Arguments> inline_definition{
    "inline_callable_kernel",
    Role::schedule,
    "Replaces the calls of a callee by its statements.",
    inline_named,
    {{"function_name", &Arguments::name, Need::required}}};
const Definition<Arguments> add_definition{"add_callees",
                                           Role::meaning,
                                           "Makes kernels available to be called, as merge does.",
                                           add_callees,
                                           {{"kernels", &Arguments::kernels, Need::required}}};
const Definition<Arguments> rename_definition{"rename_callable",
                                              Role::meaning,
                                              "Renames a callee, or the kernel itself.",
                                              rename,
                                              {{"old_name", &Arguments::name, Need::required},
                                               {"new_name", &Arguments::new_name},
                                               {"existing_ok", &Arguments::existing_ok}}};

}  // namespace

Kernel merge(const std::vector<Kernel>& kernels) {
  if (kernels.empty()) {
    throw Error(ErrorCode::argument_value, "merge() needs at least one kernel");
  }
  const auto rank = [&](const Kernel& kernel) {
    const bool is_called = std::ranges::any_of(
        kernels, [&](const Kernel& other) { return !calls_of(other, kernel.name()).empty(); });
    return std::pair(is_called, kernel.settings().is_callee);
  };
  const auto entry = std::ranges::min_element(kernels, {}, rank);
  std::vector<Kernel> others = kernels;
  others.erase(others.begin() + (entry - kernels.begin()));
  return add_definition(*entry, {.kernels = others});
}

Kernel inline_callable_kernel(const Kernel& kernel, Symbol function_name) {
  return inline_definition(kernel, {.name = function_name});
}

Kernel inline_callees(const Kernel& kernel) {
  const Callees& callees = kernel.settings().callees;
  return callees.empty() ? kernel : with_callees(Flattener(callees).inline_all(kernel), {});
}

Kernel rename_callable(const Kernel& kernel, Symbol old_name, Symbol new_name) {
  return rename_definition(kernel, {.name = old_name, .new_name = new_name});
}

}  // namespace treadle
