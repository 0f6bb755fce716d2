#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "analysis/shapes.hpp"
#include "ir/size_literal.hpp"
#include "parse/inference.hpp"
#include "support/format.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// What the parser cannot produce, but a caller of the builder can.
void check_form(const Statement& statement) {
  const bool needs_value =
      statement.kind == StatementKind::assign || statement.kind == StatementKind::prefetch;
  const auto is_target = [](const Expr& e) { return !e.null() && is_access(base_access(e)); };
  if (needs_value == statement.value.null() || !std::ranges::all_of(statement.targets, is_target) ||
      std::ranges::any_of(statement.predicates, &Expr::null) ||
      (statement.kind == StatementKind::prefetch && !is_access(statement.value))) {
    refuse_statement(statement, ErrorCode::definition, "this statement is malformed",
                     "assign a value to a variable or to an element of an array");
  }
}

void check_options(const KernelOptions& options) {
  if (!is_identifier(options.name)) {
    throw Error(ErrorCode::definition, fmt::format("'{}' cannot name a kernel", options.name),
                "use letters, digits and '_', and start with no digit");
  }
  if (!options.index_dtype.is_signed() || options.index_dtype.is_vector()) {
    throw Error(ErrorCode::type,
                fmt::format("index_dtype must be a signed integer, not {}", options.index_dtype));
  }
}

void adopt_initializer(Variable& variable) {
  const HostArray& values = variable.initializer;
  const Exprs extents(values.shape().begin(), values.shape().end());
  if (has_open_rank(variable)) {
    set_rank(variable, extents.size());
  }
  bool agrees = variable.axes.size() == extents.size() &&
                (!variable.dtype.known() || variable.dtype == values.dtype());
  for (std::size_t k = 0; agrees && k < extents.size(); ++k) {
    const Expr& extent = variable.axes[k].extent;
    agrees = extent.null() || !extent.is(Op::integer) || extent->integer == extents[k]->integer;
    // Its values are stored by rows, whatever layout was asked for.
    variable.axes[k] = {.extent = extents[k], .name = variable.axes[k].name};
  }
  if (!agrees) {
    throw Error(ErrorCode::shape,
                fmt::format("'{}' is declared unlike its initializer, which is {} of shape ({})",
                            variable.name, values.dtype(), fmt::join(extents, ", ")),
                "leave out the type and the shape");
  }
  variable.dtype = values.dtype();
  variable.infer_shape = false;
}

void prepare(Outline& outline) {
  check_options(outline.options);
  for (const Draft& draft : outline.entries) {
    check_form(draft.statement);
  }
  const Exprs assumptions = parse_conditions(outline.options.assumptions);
  outline.assumptions.insert(outline.assumptions.begin(), assumptions.begin(), assumptions.end());
  for (const auto& fixed : outline.options.fixed_parameters) {
    std::erase(outline.options.argument_order, fixed.first);
    std::erase(outline.listed_sizes, fixed.first);
    std::erase_if(outline.variables, [&](const Variable& variable) {
      return variable.name == fixed.first && variable.kind == VariableKind::value;
    });
  }
  for (Variable& variable : outline.variables) {
    if (variable.initializer) {
      adopt_initializer(variable);
    }
  }
}

void assign_ids(Outline& outline) {
  std::unordered_set<Symbol> taken;
  taken.reserve(outline.entries.size());
  for (const Draft& draft : outline.entries) {
    if (const Symbol id = draft.statement.id; !id.empty() && !taken.insert(id).second) {
      refuse_statement(draft.statement, ErrorCode::definition,
                       fmt::format("two statements have the id '{}'", id),
                       "rename one, or write 'id_prefix'");
    }
  }
  std::unordered_map<std::string_view, int> counts;
  for (Draft& draft : outline.entries) {
    const std::string_view stem =
        draft.id_prefix.empty() ? std::string_view("insn") : std::string_view(draft.id_prefix);
    for (Symbol& id = draft.statement.id; id.empty();) {
      const int count = counts[stem]++;
      const Symbol next = count == 0 ? Symbol(stem) : Symbol(fmt::format("{}_{}", stem, count - 1));
      id = taken.insert(next).second ? next : id;
    }
  }
}

Kernel kernel_of_rules(const Outline& outline) {
  KernelEditor editor;
  editor.settings().name = outline.options.name;
  for (const Rule& rule : outline.rules) {
    editor.set(rule);
  }
  return editor.finish();
}

std::vector<StatementUse> uses_of(const Outline& outline, const Scope& scope, const Kernel& rules) {
  std::vector<StatementUse> uses;
  uses.reserve(outline.entries.size());
  for (const Draft& draft : outline.entries) {
    const Statement& whole = draft.statement;
    for (const Symbol iname : whole.within) {
      scope.expect_loop(iname, whole);
    }
    Statement statement{.id = whole.id,
                        .kind = whole.kind,
                        .targets = whole.targets,
                        .value = whole.value,
                        .predicates = whole.predicates,
                        .line = whole.line};
    if (!outline.rules.empty()) {
      statement = map_expressions(std::move(statement),
                                  [&](const Expr& expr) { return expand_rules(rules, expr); });
    }
    StatementUse& use = uses.emplace_back(StatementUse{std::move(statement)});
    use.reads = read_names(use.statement);
    use.writes = written_names(use.statement);
  }
  return uses;
}

void set_settings(Settings& settings, Outline& outline) {
  KernelOptions& options = outline.options;
  settings = {.name = options.name,
              .assumptions = std::move(outline.assumptions),
              .options = options.options,
              .target = options.target,
              .index_dtype = options.index_dtype,
              .silenced_warnings = std::move(options.silenced_warnings),
              .preambles = std::move(options.preambles),
              .tags = std::move(options.tags),
              .functions = std::move(options.functions),
              .callees = std::move(outline.callees),
              .is_callee = options.is_callee};
}

void add_recorded_loops(KernelEditor& editor, const Outline& outline, const Scope& scope) {
  for (const Outline::LoopRecord& loop : outline.loops) {
    if (scope.is_loop(loop.name)) {
      editor.set(Loop(loop));
    } else if (loop.is_retired && scope.kind(loop.name) == Scope::Kind::none) {
      Symbols parts = loop.parts;
      std::erase_if(parts, [&](Symbol part) { return !scope.is_loop(part); });
      editor.set_parts(loop.name, std::move(parts));
    }
  }
}

void add_loops(KernelEditor& editor, const Outline& outline, const Scope& scope) {
  add_recorded_loops(editor, outline, scope);
  for (const Domain& domain : outline.domains) {
    if (has_wide_bound(domain.constraints)) {
      editor.settings().index_dtype = int64;
    }
    std::vector<Domain> parts = independent_parts(domain);
    if (!outline.loops.empty()) {
      parts = {domain};
    } else if (parts.size() > 1) {
      for (const Symbol iname : domain.inames) {
        editor.set(Loop{.name = iname});
      }
    }
    for (Domain& part : parts) {
      editor.add_domain(std::move(part));
    }
  }
  for (const Loop& loop : outline.slabs) {
    if (scope.is_loop(loop.name)) {
      editor.set(loop);
    }
  }
}

void add_variables(KernelEditor& editor, const Outline& outline, const Scope& scope) {
  for (const Symbol name : outline.options.argument_order) {
    const Variable* argument = scope.variable(name);
    if (argument == nullptr) {
      throw Error(
          ErrorCode::unknown_name,
          fmt::format("kernel '{}' lists the argument '{}', but neither declares nor uses it",
                      outline.options.name, name),
          suggest(name.str(), scope.names()));
    }
    editor.set(*argument);
  }
  for (const Variable& variable : outline.variables) {
    editor.set(variable);
  }
}

void add_nestings(KernelEditor& editor, const Outline& outline, const Kernel& kernel) {
  std::set<Symbols> seen;
  const auto add_block = [&](const Symbols& inames) {
    if (inames.size() > 1 && seen.insert(inames).second) {
      editor.add_nesting({inames, Nesting::Source::block, "for " + join(inames)});
    }
  };
  for (const Outline::Entry& entry : outline.entries) {
    add_block(entry.blocks);
    for (const Symbol iname : entry.statement.within) {
      if (!entry.blocks.empty() && !contains(entry.blocks, iname)) {
        add_block({entry.blocks.back(), iname});
      }
    }
  }
  for (const Symbols& inames : outline.options.loop_priority) {
    for (const Symbol iname : inames) {
      static_cast<void>(kernel.loop(iname));
    }
    editor.add_nesting({inames, Nesting::Source::priority, "loop_priority"});
  }
  for (const Nesting& nesting : outline.nestings) {
    editor.add_nesting(nesting);
  }
}

}  // namespace

Kernel complete(Outline outline) {
  prepare(outline);
  Scope scope(outline);
  assign_ids(outline);
  resolve_names(outline, scope);
  make_slices(outline, scope);
  const Kernel rules = kernel_of_rules(outline);
  duplicate_loops(outline, scope, rules);
  std::vector<StatementUse> uses = uses_of(outline, scope, rules);
  infer_arguments(outline, scope, uses);

  KernelEditor editor(rules);
  set_settings(editor.settings(), outline);
  add_loops(editor, outline, scope);
  add_variables(editor, outline, scope);
  const Kernel declarations = editor.finish();
  infer_loops(outline, declarations, uses);
  infer_dependencies(outline, declarations, uses);
  add_nestings(editor, outline, declarations);

  ShapeFinder shapes(declarations);
  for (const StatementUse& use : uses) {
    shapes.add(use.statement);
  }
  for (Variable& variable : shapes.shaped_variables()) {
    editor.set(std::move(variable));
  }
  for (Draft& draft : outline.entries) {
    editor.set(std::move(draft.statement));
  }
  return editor.finish();
}

}  // namespace treadle
