#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>

#include "parse/attributes.hpp"
#include "parse/declarations.hpp"
#include "parse/kernel_text.hpp"
#include "python/convert.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

template <class Items, class Map>
nb::list listed(const Items& items, const Map& map) {
  nb::list list;
  for (const auto& item : items) {
    list.append(map(item));
  }
  return list;
}

nb::list from_names(const Symbols& names) {
  return listed(names, [](Symbol name) { return name.str(); });
}

nb::tuple from_step(const Step& step) {
  return nb::make_tuple(step.name, listed(step.positional, from_value), to_dict(step.keywords));
}

nb::dict fields_of(const Statement* statement) {
  nb::dict fields;
  fields["id"] = statement->id.str();
  fields["kind"] = static_cast<int>(statement->kind);
  fields["assignees"] = listed(statement->targets, from_expr);
  fields["expression"] = from_expr(statement->value);
  fields["within_inames"] = from_names(statement->within);
  fields["predicates"] = listed(statement->predicates, from_expr);
  fields["depends_on"] = from_names(statement->depends_on);
  fields["tags"] = from_names(statement->tags);
  fields["groups"] = from_names(statement->groups);
  fields["conflicts_with_groups"] = from_names(statement->conflicts);
  fields["priority"] = statement->priority;
  fields["atomic"] = statement->atomic;
  fields["no_sync_with"] = listed(statement->no_sync_with, [](const NoSync& promise) {
    return nb::make_tuple(promise.statement.str(), static_cast<int>(promise.scope));
  });
  fields["reads"] = from_names(read_names(*statement));
  fields["writes"] = from_names(written_names(*statement));
  fields["reduces"] = from_names(bound_inames(*statement));
  fields["attributes"] = attributes_text(*statement);
  return fields;
}

nb::dict settings_of(const Kernel& kernel) {
  const Settings& settings = kernel.settings();
  nb::dict fields = to_dict(keywords_of(settings));
  fields["options"] = to_dict(keywords_of(settings.options));
  fields["assumptions"] = listed(settings.assumptions, from_expr);
  fields["callees"] = listed(settings.callees, [](const auto& callee) { return Kernel(*callee); });
  return fields;
}

/// The raw material of the properties in treadle/_kernel.py.
void bind_parts(nb::class_<Kernel>& type) {
  type.def("_settings", settings_of)
      .def("_statements",
           [](const Kernel& self, std::string_view match) {
             return listed(matching(self, match), fields_of);
           })
      .def("_variables",
           [](const Kernel& self) {
             return listed(self.variables(), [&](const Variable* each) {
               const auto reads_it = [&](const Statement* user) {
                 return contains(read_names(*user), each->name);
               };
               const bool is_written = self.is_written(each->name);
               const bool is_input =
                   each->is_argument() &&
                   (!is_written || std::ranges::any_of(self.users_of(each->name), reads_it));
               return nb::make_tuple(from_step(declaration_of(*each)), is_input, is_written);
             });
           })
      .def("_domains",
           [](const Kernel& self) {
             return listed(self.domains(), [](const Domain* each) { return to_string(*each); });
           })
      .def("_loops",
           [](const Kernel& self) {
             return listed(self.loops(), [](const Loop* each) {
               return nb::make_tuple(each->name.str(), to_string(each->tag));
             });
           })
      .def("_rules",
           [](const Kernel& self) {
             return listed(self.rules(), [](const Rule* each) {
               return nb::make_tuple(each->name.str(), from_names(each->parameters),
                                     from_expr(each->body));
             });
           })
      .def("_nestings", [](const Kernel& self) {
        return listed(self.nestings(), [](const Nesting& each) {
          return nb::make_tuple(from_names(each.inames), each.source == Nesting::Source::block);
        });
      });
}

void bind_kernel(nb::module_& module) {
  nb::class_<Kernel> type(
      module, "Kernel", nb::dynamic_attr(), nb::is_weak_referenceable(),
      "Loops, statements and variables. Immutable: transformations return a new one.");
  bind_parts(type);
  type.def_prop_ro("name", &Kernel::name)
      .def_prop_ro(
          "steps",
          [](const Kernel& self) {
            return listed(self.steps(), [](const Step& step) { return to_string(step); });
          },
          "The transformations that led to this kernel, in Python's spelling.")
      .def("__str__", [](const Kernel& self) { return to_string(self); })
      .def("__repr__", [](const Kernel& self) { return "<treadle.Kernel '" + self.name() + "'>"; })
      .def(
          "__eq__", [](const Kernel& self, const Kernel& other) { return self == other; },
          nb::is_operator())
      .def("__hash__", [](const Kernel& self) { return static_cast<Py_hash_t>(hash_of(self)); })
      .def("__getstate__", [](const Kernel& self) { return to_file_text(KernelFile{self}); })
      .def("__setstate__", [](Kernel* self, std::string_view text) {
        new (self) Kernel(parse_kernel_file(text).kernel);
      });
}

void bind_functions(nb::module_& module) {
  module.def(
      "to_file_text", [](const Kernel& kernel) { return to_file_text(KernelFile{kernel}); },
      "kernel"_a, "The text of a kernel file that holds the kernel and its schedule.");
  module.def("to_python_text", to_python_text, "kernel"_a, "variable"_a = "knl",
             "A script that makes the kernel again, with a line for each transformation.");
  module.def(
      "parse_kernel_file", [](std::string_view text) { return parse_kernel_file(text).kernel; },
      "text"_a, "The kernel in the text of a kernel file.");
  module.def(
      "read_kernel_file",
      [](const std::filesystem::path& path) { return read_kernel_file(path).kernel; }, "path"_a,
      "The kernel in a kernel file.");
  module.def(
      "write_kernel_file",
      [](const std::filesystem::path& path, const Kernel& kernel) {
        write_kernel_file(path, {kernel});
      },
      "path"_a, "kernel"_a, "Stores the kernel and its schedule.");
  module.def("canonical_text", &canonical_text, "kernel"_a,
             "The kernel as it is now, without its history: a key for caches.");
  module.def("without_schedule", &without_schedule, "kernel"_a,
             "The kernel with only the steps that state its meaning.");
  module.def("with_callees", [](const Kernel& kernel, nb::handle callees) {
    KernelEditor editor(kernel);
    editor.settings().callees.clear();
    for (const nb::handle callee : callees) {
      editor.settings().callees.push_back(
          std::make_shared<const Kernel>(nb::cast<const Kernel&>(callee)));
    }
    return editor.finish();
  });
  module.def("apply_step", [](const Kernel& kernel, std::string name, nb::handle positional,
                              const nb::dict& keywords) {
    return apply_step(kernel, to_step(std::move(name), positional, keywords));
  });
  module.def("transformation_names", [] {
    return listed(transformations(), [](const Signature& each) { return each.name; });
  });
  module.def("transformation_signature", [](const std::string& name) {
    const std::vector<Signature> all = transformations();
    const Signature& signature =
        all.at(std::ranges::find(all, name, &Signature::name) - all.begin());
    return nb::make_tuple(
        signature.summary, listed(signature.parameters, [](const Signature::Parameter& each) {
          return nb::make_tuple(each.name, each.python_type, each.default_value.has_value(),
                                from_value(each.default_value.value_or(Value{})),
                                each.collects_keywords);
        }));
  });
}

void bind(nb::module_& module) {
  bind_kernel(module);
  bind_functions(module);
}

const Bindings bindings{Stage::kernels, bind};

}  // namespace
}  // namespace treadle::python
