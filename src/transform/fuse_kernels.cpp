#include <algorithm>
#include <map>

#include "support/format.hpp"
#include "transform/embedding.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/kernels.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

bool is_same_index(const Expr& a, const Expr& b) {
  return a.null() || b.null() ? a.null() == b.null() : constant_index(a - b) == 0;
}

Variable merged(const Kernel& kernel, Variable known, const Variable& other) {
  const auto is_same_axis = [](const Axis& a, const Axis& b) {
    return is_same_index(a.extent, b.extent) && a.kind == b.kind;
  };
  if (known.kind != other.kind || !std::ranges::equal(known.axes, other.axes, is_same_axis) ||
      !std::ranges::equal(strides_of(known), strides_of(other), is_same_index) ||
      !is_same_index(known.offset, other.offset) ||
      (known.dtype.known() && other.dtype.known() && known.dtype != other.dtype)) {
    refuse(kernel, fmt::format("the kernels declare '{}' differently", known.name),
           "give it one kind, type, shape and layout, or call rename_argument");
  }
  known.dtype = known.dtype.known() ? known.dtype : other.dtype;
  known.for_atomic = known.for_atomic || other.for_atomic;
  known.is_input = known.is_input == other.is_input ? known.is_input : std::nullopt;
  known.is_output = known.is_output == other.is_output ? known.is_output : std::nullopt;
  return known;
}

void check(const std::vector<Kernel>& kernels, const FuseOptions& options) {
  const auto is_outside = [&](const DataFlow& flow) {
    return std::max(flow.from, flow.to) >= kernels.size() || flow.from == flow.to;
  };
  if (kernels.empty() || std::ranges::any_of(options.data_flow, is_outside) ||
      (!options.suffixes.empty() && options.suffixes.size() != kernels.size())) {
    throw Error(ErrorCode::argument_value,
                "fuse_kernels() needs kernels, a suffix for each if any, and data flows between "
                "two of them");
  }
}

void merge_declarations(KernelEditor& editor, const Kernel& kernel) {
  const Kernel so_far = editor.finish();
  for (const Variable* argument : kernel.arguments()) {
    const Variable* known = so_far.find_variable(argument->name);
    editor.set(known != nullptr ? merged(kernel, *known, *argument) : *argument);
  }
  Exprs& assumptions = editor.settings().assumptions;
  for (const Expr& assumption : kernel.settings().assumptions) {
    if (std::ranges::find(assumptions, assumption) == assumptions.end()) {
      assumptions.push_back(assumption);
    }
  }
}

void add_flow(KernelEditor& editor, const DataFlow& flow, const std::vector<Symbols>& ids) {
  const Kernel fused = editor.finish();
  const Symbols writers = ids_of(fused.writers_of(fused.variable(flow.variable).name));
  Symbols users = ids_of(fused.users_of(flow.variable));
  for (const Symbol id : users) {
    if (!contains(ids[flow.to], id)) {
      continue;
    }
    Statement later = fused.statement(id);
    std::ranges::copy_if(contains(writers, id) ? users : writers,
                         std::back_inserter(later.depends_on),
                         [&](Symbol earlier) { return contains(ids[flow.from], earlier); });
    editor.set(std::move(later));
  }
}

}  // namespace

Kernel fuse_kernels(const std::vector<Kernel>& kernels, const FuseOptions& options) {
  check(kernels, options);
  KernelEditor editor;
  editor.settings() = kernels.front().settings();
  editor.settings().callees.clear();
  std::vector<Kernel> parts;
  for (const Kernel& kernel : kernels) {
    parts.push_back(inline_callees(expand_subst(kernel)));
    merge_declarations(editor, parts.back());
    editor.settings().name =
        parts.size() == 1 ? kernel.name() : editor.settings().name + "_and_" + kernel.name();
  }
  // The kernels first stand side by side, each with loops of its own, which is what they mean.
  std::vector<Symbols> ids(parts.size());
  std::map<Symbol, Symbols> copies;
  for (std::size_t k = 0; k < parts.size(); ++k) {
    Embedding embedding(editor, parts[k], "", options.suffixes.empty() ? "" : options.suffixes[k]);
    for (Statement& statement : embedding.copy([](const Expr& expr) { return expr; })) {
      ids[k].push_back(statement.id);
      editor.set(std::move(statement));
    }
    for (const Loop* loop : parts[k].loops()) {
      copies[loop->name].push_back(embedding.name(loop->name));
    }
  }
  for (const DataFlow& flow : options.data_flow) {
    add_flow(editor, flow, ids);
  }
  Kernel fused = editor.finish();
  for (const Kernel& part : parts) {
    for (const Loop* loop : part.loops()) {
      if (const Symbols names = std::exchange(copies[loop->name], {}); names.size() > 1) {
        fused = rename_inames(fused, Symbols(names.begin() + 1, names.end()), names[0],
                              {.existing_ok = true});
      }
    }
  }
  return fused;
}

}  // namespace treadle
