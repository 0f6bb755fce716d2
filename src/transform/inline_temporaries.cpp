#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names names;
};

/// Whether the statement writes each element once: its subscripts are its loops.
bool writes_once(const Statement& writer) {
  if (writer.targets.size() != 1 || writer.atomic ||
      !(writer.targets[0].is(Op::subscript) || writer.targets[0].is(Op::variable))) {
    return false;
  }
  Symbols inames;
  for (const Expr& index : writer.targets[0]->operands) {
    if (index.is(Op::variable) && contains(writer.within, index->name)) {
      add_unique(inames, index->name);
    }
  }
  return inames.size() == writer.within.size() &&
         inames.size() == writer.targets[0]->operands.size();
}

bool reads_only_at(const Statement& reader, const Expr& element) {
  bool only = true;
  for_each_expression(reader, [&](const Expr& expr) {
    only = only && !any_node(expr, [&](const Expr& node) {
             return is_access(node) && node->name == element->name && !(node == element);
           });
  });
  return only;
}

bool shares_loops(const Statement& writer, const Statement& reader) {
  return contains_any(writer.within, reader.within) ||
         contains_any(writer.within, bound_inames(reader));
}

std::string obstacle_in_reader(const Kernel& kernel, const Statement& writer,
                               const Statement& reader) {
  const Expr& element = writer.targets[0];
  if (!contains(reader.depends_on, writer.id) || !reader.moved.empty()) {
    return fmt::format("'{}' does not depend on its writer directly", reader.id);
  }
  bool is_plain = true;
  for_each_expression(reader, [&](const Expr& expr) {
    is_plain = is_plain && !any_node(expr, [&](const Expr& node) {
                 return (node.is(Op::flat) && node->name == element->name) ||
                        ((node.is(Op::slice) || node->name.str().starts_with("indexof")) &&
                         mentions(node, element->name));
               });
  });
  if (!is_plain) {
    return fmt::format("'{}' uses its place in memory", reader.id);
  }
  const bool is_same_iteration = reads_only_at(reader, element);
  if (shares_loops(writer, reader) && !is_same_iteration) {
    return fmt::format("'{}' reads it from other iterations of a loop that writes it", reader.id);
  }
  for (const Symbol source : free_names(writer.value)) {
    for (const Statement* other : kernel.writers_of(source)) {
      if (shares_loops(*other, reader) && !is_same_iteration) {
        return fmt::format("'{}' is still being written where '{}' would read it", source,
                           reader.id);
      }
    }
  }
  return {};
}

Kernel inline_one(const Kernel& kernel, Symbol name) {
  if (const std::string obstacle = obstacle_to_inlining(kernel, name); !obstacle.empty()) {
    refuse(kernel, fmt::format("'{}' cannot be inlined: {}", name, obstacle));
  }
  const Statement& writer = *kernel.writers_of(name).front();
  const DType declared = kernel.variable(name).dtype;
  const DType type = declared.known() ? declared : type_of(kernel, writer.value);
  const Expr value = type.known() ? cast(type, writer.value) : writer.value;
  const auto computed = [&](const Expr& node) {
    if (!is_access(node) || node->name != name) {
      return node;
    }
    Substitution indices;
    for (std::size_t axis = 0; axis < node->operands.size(); ++axis) {
      indices[writer.targets[0].operand(axis)->name] = node.operand(axis);
    }
    return simplify_subscripts(substitute(value, indices));
  };
  KernelEditor editor(kernel);
  for (const Statement* dependent : kernel.dependents_of(writer.id)) {
    Statement statement =
        map_expressions(*dependent, [&](const Expr& expr) { return rewrite(expr, computed); });
    std::erase(statement.depends_on, writer.id);
    add_all(statement.depends_on, writer.depends_on);
    editor.set(std::move(statement));
  }
  editor.remove_statement(writer.id);
  editor.remove_variable(name);
  return editor.finish();
}

Kernel inline_all(const Kernel& input, const Arguments& arguments) {
  Kernel kernel = expand_subst(input);
  for (const Symbol name : arguments.names) {
    kernel = inline_one(kernel, name);
  }
  return kernel;
}

const Definition<Arguments> definition{"inline_temporaries",
                                       Role::schedule,
                                       "Computes the elements of temporaries where they are read.",
                                       inline_all,
                                       {{"names", &Arguments::names, Need::required}}};

}  // namespace

std::string obstacle_to_inlining(const Kernel& kernel, Symbol name) {
  const Variable& temporary = kernel.variable(name);
  const std::vector<const Statement*> writers = kernel.writers_of(name);
  if (temporary.is_argument() || temporary.initializer || !temporary.base_storage.empty() ||
      !kernel.domains_using(name).empty()) {
    return "it is not a plain temporary";
  }
  if (writers.size() != 1 || !writes_once(*writers[0]) || !writers[0]->predicates.empty() ||
      !writers[0]->moved.empty() || !bound_inames(*writers[0]).empty()) {
    return "it is not written once, by one statement with no reduction or condition";
  }
  const Statement& writer = *writers[0];
  for (const Symbol source : free_names(writer.value)) {
    const std::vector<const Statement*> others = kernel.writers_of(source);
    if (others.size() > 1 ||
        (others.size() == 1 &&
         (!writes_once(*others[0]) || !contains(writer.depends_on, others[0]->id) ||
          (shares_loops(*others[0], writer) && !reads_only_at(writer, others[0]->targets[0]))))) {
      return fmt::format("'{}' changes", source);
    }
  }
  if (!temporary.dtype.known() && !type_of(kernel, writer.value).known() &&
      !any_node(writer.value, [](const Expr& node) { return node.is(Op::subscript); })) {
    return "its type is not known";
  }
  for (const Statement* reader : kernel.users_of(name)) {
    if (reader->id != writer.id) {
      if (std::string obstacle = obstacle_in_reader(kernel, writer, *reader); !obstacle.empty()) {
        return obstacle;
      }
    }
  }
  return {};
}

Kernel inline_temporaries(const Kernel& kernel, const Names& names) {
  return definition(kernel, {names});
}

}  // namespace treadle
