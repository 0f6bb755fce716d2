#include <algorithm>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/transform/products.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle {
namespace {

struct Arguments {};

/// Neighbouring statements that can stay in one nest.
struct Run {
  Symbols ids{};
  Symbols within{};  ///< Of each statement but an update.
  Symbols loops{};   ///< All that it uses.
  Symbols read{};
  Symbols written{};
  bool has_update = false;
  Symbols kept{};  ///< The outer loops that it goes on sharing with other runs.
};

/// The names that the statement's reductions read.
Symbols read_in_sums(const Statement& statement) {
  Symbols names;
  visit(statement.value, [&](const Expr& part) {
    add_all(names, part.is(Op::reduce) ? free_names(part) : Symbols{});
  });
  return names;
}

bool is_product_update(const Statement& statement) {
  const Expr step = step_of(statement);
  return !step.null() && has_rows_and_columns(step, statement.within) &&
         std::ranges::any_of(statement.within,
                             [&](Symbol iname) { return !mentions(statement.targets[0], iname); });
}

bool can_join(const Kernel& kernel, const Run& run, const Statement& statement) {
  if (is_product_update(statement) && run.within.size() < statement.within.size()) {
    const Statement& first = kernel.statement(run.ids.back());
    return !run.has_update && first.targets == statement.targets &&
           contains_all(statement.within, run.loops) &&
           (run.ids.size() == 1 || is_literal(first.value)) &&
           !contains_any(run.written, free_names(step_of(statement)));
  }
  const Symbols operands = read_in_sums(statement);
  return std::ranges::is_permutation(run.within, statement.within) &&
         !contains_any(run.written, operands) && !(run.has_update && !operands.empty());
}

std::vector<Run> runs_of(const Kernel& kernel) {
  std::vector<Run> runs;
  SymbolSet earlier;
  for (const Statement* statement : kernel.statements()) {
    if (statement->kind != StatementKind::assign || !statement->moved.empty() ||
        !std::ranges::all_of(statement->depends_on,
                             [&](Symbol id) { return earlier.contains(id); })) {
      refuse(kernel, *statement, "it must be an assignment that waits only for those above it");
    }
    earlier.insert(statement->id);
    const bool joins = !runs.empty() && can_join(kernel, runs.back(), *statement);
    Run& run = joins ? runs.back() : runs.emplace_back(Run{.within = statement->within});
    run.ids.push_back(statement->id);
    add_all(run.loops, statement->within);
    add_all(run.loops, bound_inames(*statement));
    add_all(run.read, read_names(*statement));
    add_all(run.written, written_names(*statement));
    run.has_update = run.has_update || run.within.size() < statement->within.size();
    if (!joins && is_product_update(*statement)) {
      run.within = {Symbol()};  // Nothing joins it.
    }
  }
  return runs;
}

/// The variables that pass between `run` and other runs in the loop.
Symbols passed_in(const std::vector<Run>& runs, const Run& run, Symbol iname) {
  Symbols passed;
  for (const Run& other : runs) {
    for (const auto& [writer, user] : {std::pair(&run, &other), std::pair(&other, &run)}) {
      for (const Symbol name :
           &other != &run && contains(other.loops, iname) ? writer->written : Symbols{}) {
        if (contains(user->read, name) || contains(user->written, name)) {
          add_unique(passed, name);
        }
      }
    }
  }
  return passed;
}

/// The loops of the run's deepest statement, outermost first.
Symbols nest_of(const Kernel& kernel, const Run& run) {
  const Symbol deepest =
      std::ranges::max(run.ids, {}, [&](Symbol id) { return kernel.statement(id).within.size(); });
  return reference_nest(kernel, kernel.statement(deepest));
}

/// The loops that carry something from one run to another, and those around them.
Symbols loops_to_keep(const Kernel& kernel, const std::vector<Run>& runs) {
  Symbols kept;
  for (const Run& run : runs) {
    Symbols around;
    Symbols loops = nest_of(kernel, run);
    const std::size_t depth = loops.size();
    add_all(loops, run.loops);
    for (const Symbol iname : loops) {
      const bool carries =
          !passed_in(runs, run, iname).empty() && carried_dependence(kernel, iname, around);
      if (around.size() < depth) {
        around.push_back(iname);
      } else if (carries) {
        refuse(kernel, fmt::format("the summed loop '{}' carries a dependence", iname));
      }
      add_all(kept, carries ? around : Symbols{});
    }
  }
  return kept;
}

/// Gives each iteration of the loops that will be copied its own element of the temporaries that
/// pass between runs.
Kernel with_wide_temporaries(Kernel kernel, const std::vector<Run>& runs, const Symbols& kept) {
  const Kernel original = kernel;
  for (const Run& run : runs) {
    for (const Symbol iname : nest_of(original, run)) {
      if (const Symbols passed = passed_in(runs, run, iname);
          !passed.empty() && !contains(kept, iname)) {
        kernel = privatize_temporaries_with_inames(kernel, {iname}, passed);
      }
    }
  }
  return kernel;
}

/// The copies count as first written, since nothing passes between their iterations and others'.
Kernel with_own_loops(const Kernel& kernel, const Run& run, const Symbols& shared) {
  KernelEditor names(kernel);
  Renaming copies;
  Symbols fresh;
  for (const Symbol iname : shared) {
    fresh.push_back(copies[iname] = names.fresh_name(iname.str()));
  }
  const Kernel copied =
      duplicate_inames(kernel, shared, "id:" + join(run.ids, " or id:"), {.new_inames = fresh});
  KernelEditor editor(copied);
  for (const Symbol iname : fresh) {
    editor.set(Loop{.name = iname});
  }
  for (const Symbol id : run.ids) {
    Statement statement = copied.statement(id);
    for (Origin& origin : statement.origins) {
      if (!origin.value.is(Op::variable)) {
        refuse(kernel, statement, "its loops have been changed already");
      }
      origin.iname = contains(fresh, origin.value->name) ? origin.value->name : origin.iname;
    }
    editor.set(std::move(statement));
  }
  Symbols order = nest_of(kernel, run);
  for (Symbol& iname : order) {
    iname = copies.contains(iname) ? copies[iname] : iname;
  }
  editor.add_nesting({order, Nesting::Source::priority, current_step()});
  return editor.finish();
}

/// Moves all sums but the last product out of a run that has a product.
class SumMover {
 public:
  SumMover(const Kernel& kernel, const Run& run) : editor_(kernel), run_(run) {
    for (const Symbol id : run.ids) {
      const Statement& statement = kernel.statement(id);
      add_all(model_.depends_on, statement.depends_on);
      add_all(unused_, bound_inames(statement));
      note_products(with_sums_joined(statement.value), free_loops(statement), id);
    }
    std::erase_if(model_.depends_on, [&](Symbol id) { return contains(run.ids, id); });
  }

  Kernel run() && {
    for (const Symbol id : has_product_ ? run_.ids : Symbols{}) {
      Statement statement = editor_.finish().statement(id);
      if (statement.predicates.empty() && statement.targets.size() == 1) {
        model_.line = statement.line;
        statement.value =
            without_sums(with_sums_joined(statement.value), free_loops(statement), id);
        add_all(statement.depends_on, added_);
        editor_.set(std::move(statement));
      }
    }
    return without_loops(editor_.finish(), unused_);
  }

 private:
  [[nodiscard]] Symbols free_loops(const Statement& statement) const {
    Symbols loops = reference_nest(editor_.finish(), statement);
    std::erase_if(loops, [&](Symbol iname) { return contains(run_.kept, iname); });
    return loops;
  }

  /// `id` is empty inside a reduction.
  void note_products(const Expr& expr, Symbols around, Symbol id) {
    if (expr.is(Op::reduce) && has_rows_and_columns(expr, around)) {
      has_product_ = true;
      last_ = id.empty() ? last_ : std::pair(id, expr);
    }
    append(around, expr->inames);
    for (const Expr& operand : expr->operands) {
      note_products(operand, around, expr.is(Op::reduce) ? Symbol() : id);
    }
  }

  Expr without_sums(const Expr& expr, const Symbols& around, Symbol id) {
    if (expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or)) {
      Exprs operands = expr->operands;
      operands[0] = without_sums(operands[0], around, id);
      return with_operands(expr, std::move(operands));
    }
    Symbols inside = around;
    append(inside, expr->inames);
    Expr node =
        map_operands(expr, [&](const Expr& operand) { return without_sums(operand, inside, id); });
    const auto is_reduction = [](const Expr& part) { return part.is(Op::reduce); };
    Symbols all = inside;
    append(all, run_.kept);
    if (!is_reduction(node) || std::pair(id, expr) == last_ || node->operands.size() != 1 ||
        any_node(node.operand(0), is_reduction) || mentions_any(node, run_.written) ||
        !is_box(editor_.finish(), all)) {
      return node;
    }
    Symbols swept = around;
    std::erase_if(swept, [&](Symbol iname) { return !mentions(node, iname); });
    Statement model = model_;
    model.id = run_.ids.front();
    model.within = run_.kept;
    std::ranges::copy_if(added_, std::back_inserter(model.depends_on), [&](Symbol earlier) {
      return mentions_any(node, written_names(editor_.finish().statement(earlier)));
    });
    const HoistedSum hoisted = hoist_sum(editor_, model, node, swept);
    added_.push_back(hoisted.statement);
    return hoisted.element;
  }

  KernelEditor editor_;
  const Run& run_;
  Statement model_;
  bool has_product_ = false;
  std::pair<Symbol, Expr> last_;  ///< The product that stays, with its statement.
  Symbols added_;
  Symbols unused_;
};

Kernel separate(const Kernel& input, const Arguments& /*arguments*/) {
  const Kernel plain = expand_subst(input);
  std::vector<Run> runs = runs_of(plain);
  const Symbols kept = loops_to_keep(plain, runs);
  Kernel kernel = with_wide_temporaries(plain, runs, kept);
  Symbols taken;
  for (Run& run : runs) {
    Symbols shared;
    for (const Symbol iname : run.loops) {
      (contains(kept, iname) ? run.kept : contains(taken, iname) ? shared : taken).push_back(iname);
    }
    kernel = shared.empty() ? kernel : with_own_loops(kernel, run, shared);
  }
  for (const Run& run : runs) {
    kernel = SumMover(kernel, run).run();
  }
  return kernel;
}

const Definition<Arguments> definition{"separate_products",
                                       Role::schedule,
                                       "Gives each matrix product of a kernel a nest of its own.",
                                       separate,
                                       {}};

}  // namespace

Kernel separate_products(const Kernel& kernel) { return definition(kernel, {}); }

}  // namespace treadle
