#include <algorithm>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/reduction/expansion.hpp"
#include "transform/reduction/scan.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

using reduction::Site;

template <class Test>
bool any_reduction(const Statement& statement, const Test& test) {
  bool found = false;
  for_each_expression(statement, [&](const Expr& expr) {
    found = found ||
            any_node(expr, [&](const Expr& node) { return node.is(Op::reduce) && test(node); });
  });
  return found;
}

std::vector<const Statement*> reducing(const Kernel& kernel, const std::string& within) {
  std::vector<const Statement*> statements = matching(kernel, within);
  std::erase_if(statements, [](const Statement* statement) {
    return !any_reduction(*statement, [](const Expr&) { return true; });
  });
  return statements;
}

/// Marks the triangular reductions in `expr` as scans, and counts them.
struct ScanMarker {
  const Kernel& kernel;
  const Statement& statement;
  Symbol forced_sweep;
  int& count;

  Expr operator()(const Expr& expr, const Site& site) const {
    const Site inside = site.inside(expr->inames);
    Expr result = map_operands(expr, [&](const Expr& part) { return (*this)(part, inside); });
    if (!expr.is(Op::reduce)) {
      return result;
    }
    Symbols sweeps = reduction::possible_sweeps(kernel, site, expr);
    if (!forced_sweep.empty() && !sweeps.empty()) {
      sweeps = {forced_sweep};
    }
    std::string obstacle;
    for (const Symbol sweep : sweeps) {
      reduction::ScanMatch match = reduction::find_scan(kernel, site, expr, sweep);
      if (match.scan) {
        ++count;
        return reduction::as_scan(result, sweep);
      }
      obstacle = std::move(match.obstacle);
    }
    if (!obstacle.empty()) {
      refuse(statement, obstacle);
    }
    return result;
  }

  [[noreturn]] static void refuse(const Statement& statement, const std::string& obstacle) {
    throw Error({.code = ErrorCode::transform,
                 .message = "the reduction is not triangular, so it is no scan: " + obstacle,
                 .place = place_of(statement),
                 .help = "leave out force_scan, or name the scans with `within`"});
  }
};

Kernel mark_scans(const Kernel& kernel, const ReductionOptions& options) {
  KernelEditor editor(kernel);
  const std::vector<const Statement*> statements = reducing(kernel, options.within);
  if (!options.force_outer_iname_for_scan.empty()) {
    static_cast<void>(present_loops(kernel, {options.force_outer_iname_for_scan}));
  }
  int count = 0;
  for (const Statement* statement : statements) {
    Statement marked = *statement;
    const ScanMarker mark{kernel, *statement, options.force_outer_iname_for_scan, count};
    marked.value = mark(marked.value, {statement->within, statement->predicates});
    editor.set(std::move(marked));
  }
  if (count == 0 && !statements.empty()) {
    ScanMarker::refuse(*statements.front(), "its bounds name no loop around it");
  }
  return editor.finish();
}

/// A promise against a statement also holds against its parts.
void extend_no_sync(KernelEditor& editor, const std::unordered_map<Symbol, Symbols>& parts) {
  const Kernel kernel = editor.finish();
  for (const Statement* statement : kernel.statements()) {
    if (statement->no_sync_with.empty()) {
      continue;
    }
    Statement extended = *statement;
    for (const NoSync& promise : statement->no_sync_with) {
      const auto found = parts.find(promise.statement);
      // The parts of one statement exchange values through barriers, whatever it promised itself.
      if (found != parts.end() && statement->id != promise.statement &&
          !contains(found->second, statement->id)) {
        for (const Symbol part : found->second) {
          extended.no_sync_with.push_back({part, promise.scope});
        }
      }
    }
    editor.set(std::move(extended));
  }
}

bool is_typed(const Kernel& kernel, const Statement& statement) {
  return !any_reduction(statement, [&](const Expr& node) {
    return std::ranges::any_of(node->operands, [&](const Expr& operand) {
      return !operand.is(Op::reduce) && !type_of(kernel, operand).known();
    });
  });
}

Kernel realize(const Kernel& input, const ReductionOptions& options) {
  Kernel kernel = expand_subst(input);
  if (options.force_scan) {
    kernel = mark_scans(kernel, options);
  }
  const auto typed = [&](const Statement* statement) { return is_typed(kernel, *statement); };
  std::vector<const Statement*> statements = reducing(kernel, options.within);
  if (!std::ranges::all_of(statements, typed)) {
    kernel = infer_known_types(kernel);
    statements = reducing(kernel, options.within);
    std::erase_if(statements, std::not_fn(typed));
  }
  KernelEditor editor(kernel);
  std::unordered_map<Symbol, Symbols> parts;
  for (const Statement* statement : statements) {
    parts[statement->id] = reduction::Expansion(editor, *statement).run();
  }
  extend_no_sync(editor, parts);
  return editor.finish();
}

/// With the further parameters of loopy's.
struct Arguments : ReductionOptions {
  Names insn_id_filter{};
  bool unknown_types_ok = true;
  bool automagic_scans_ok = false;
};

Kernel realize_as_asked(const Kernel& kernel, const Arguments& arguments) {
  ReductionOptions options = arguments;
  if (!arguments.insn_id_filter.empty()) {
    const std::string ids = "id:" + join(arguments.insn_id_filter, " or id:");
    options.within =
        options.within.empty() ? ids : fmt::format("({}) and ({})", options.within, ids);
  }
  const Kernel typed = arguments.unknown_types_ok ? kernel : infer_types(kernel);
  if (arguments.automagic_scans_ok && !options.force_scan) {
    try {
      return realize(typed, {.force_scan = true,
                             .force_outer_iname_for_scan = options.force_outer_iname_for_scan,
                             .within = options.within});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::transform) {
        throw;
      }
    }
  }
  return realize(typed, options);
}

const Definition<Arguments> definition{
    "realize_reduction",
    Role::schedule,
    "Turns reductions into statements on accumulators, and triangular ones into scans.",
    realize_as_asked,
    {{"force_scan", &Arguments::force_scan},
     {"force_outer_iname_for_scan", &Arguments::force_outer_iname_for_scan},
     {"within", &Arguments::within},
     {"insn_id_filter", &Arguments::insn_id_filter},
     {"unknown_types_ok", &Arguments::unknown_types_ok},
     {"automagic_scans_ok", &Arguments::automagic_scans_ok}}};

}  // namespace

Kernel realize_reduction(const Kernel& kernel, const ReductionOptions& options) {
  if (kernel.rules().empty() && reducing(kernel, options.within).empty()) {
    return kernel;
  }
  return definition(kernel, {options});
}

}  // namespace treadle
