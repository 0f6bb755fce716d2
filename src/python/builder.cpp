#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <string>
#include <utility>

#include "parse/attributes.hpp"
#include "parse/declarations.hpp"
#include "parse/outline.hpp"
#include "python/convert.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

/// Attributes in their notation without the braces, such as "id=a, dep=b".
Draft draft_with(const std::string& attributes) {
  Draft draft;
  if (!attributes.empty()) {
    const std::string text = "{" + attributes + "}";
    Lexer lexer(text);
    read_attributes(lexer, draft);
  }
  return draft;
}

void add_statement(Outliner& self, int kind, nb::handle targets, nb::handle value,
                   nb::handle declares, nb::handle predicates, const std::string& attributes) {
  Draft draft = draft_with(attributes);
  Statement& statement = draft.statement;
  statement.kind = static_cast<StatementKind>(kind);
  statement.value = to_expr(value);
  for (const nb::handle target : targets) {
    statement.targets.push_back(to_expr(target));
  }
  for (const nb::handle type : declares) {
    draft.declares.push_back(type.is_none() ? std::nullopt : std::optional(to_dtype(type)));
  }
  for (const nb::handle predicate : predicates) {
    statement.predicates.push_back(to_expr(predicate));
  }
  self.add(std::move(draft));
}

/// What treadle/_creation.py builds kernels with.
void bind(nb::module_& module) {
  nb::class_<Outliner>(module, "Outliner")
      .def(nb::init<>())
      .def("start_from",
           [](Outliner& self, const Kernel& kernel) { self.outline = outline_of(kernel); })
      .def("clear",
           [](Outliner& self, std::string_view part) {
             Outline& outline = self.outline;
             if (part == "domains") {
               outline.domains.clear();
             } else if (part == "variables") {
               outline.variables.clear();
             } else if (part == "rules") {
               outline.rules.clear();
             } else if (part == "statements") {
               outline.entries.clear();
             } else {
               outline.assumptions.clear();
             }
           })
      .def("set_options",
           [](Outliner& self, const nb::dict& options) {
             for (const auto& [name, value] : options) {
               set_kernel_option(self.outline.options, text_of(name), to_value(value));
             }
           })
      .def("add_domain", &Outliner::add_domain)
      .def("add_constraints",
           [](Outliner& self, nb::handle inames, nb::handle constraints) {
             Domain& domain = self.outline.domains.emplace_back(Domain{to_names(inames)});
             for (const nb::handle constraint : constraints) {
               domain.constraints.push_back(to_expr(constraint));
             }
           })
      .def("set_slabs",
           [](Outliner& self, const std::string& iname, int leading, int trailing) {
             self.outline.slabs.push_back(
                 {.name = iname, .leading_slabs = leading, .trailing_slabs = trailing});
           })
      .def("assume", [](Outliner& self,
                        const Expr& condition) { self.outline.assumptions.push_back(condition); })
      .def(
          "declare",
          [](Outliner& self, std::string kind, nb::handle dtype, const nb::dict& fields) {
            Variable variable = declared_variable(to_step(std::move(kind), nb::tuple(), fields),
                                                  self.outline.options.default_order);
            variable.dtype = to_dtype(dtype);
            self.declare(std::move(variable));
          },
          "kind"_a, "dtype"_a.none(), "fields"_a)
      .def("add_rule",
           [](Outliner& self, const std::string& name, nb::handle parameters, const Expr& body) {
             self.outline.rules.push_back({name, to_names(parameters), body});
           })
      .def("add_text", [](Outliner& self, std::string_view text) { self.add_text(text); })
      .def("add_statement", add_statement, "kind"_a, "targets"_a, "value"_a.none(), "declares"_a,
           "predicates"_a, "attributes"_a)
      .def("begin_for", [](Outliner& self, nb::handle inames) { self.begin_for(to_names(inames)); })
      .def("begin_if", [](Outliner& self, const Expr& condition) { self.begin_if(condition); })
      .def(
          "begin_branch",
          [](Outliner& self, nb::handle condition) { self.begin_branch(to_expr(condition)); },
          "condition"_a.none())
      .def("begin_with",
           [](Outliner& self, const std::string& attributes) {
             self.begin_with(draft_with(attributes));
           })
      .def("end", [](Outliner& self) { self.end(); })
      .def("build", [](Outliner& self, bool is_last) {
        self.expect_closed();
        return complete(is_last ? std::move(self.outline) : Outline(self.outline));
      });
}

const Bindings bindings{Stage::features, bind};

}  // namespace
}  // namespace treadle::python
