#include <algorithm>

#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Names inames;
  std::string within;
};

class Renamer {
 public:
  Renamer(const Kernel& kernel, const Names& inames)
      : kernel_(kernel), editor_(kernel), chosen_(present_loops(kernel, inames)) {}

  Kernel run(const std::string& within) {
    const Selection selection(kernel_, within);
    for (const Statement* statement : kernel_.statements()) {
      if (!selection.has(*statement)) {
        const Symbols bound = bound_inames(*statement);
        taken_.insert(bound.begin(), bound.end());
      }
    }
    for (const Statement* statement : matching(kernel_, within)) {
      if (!bound_inames(*statement).empty()) {
        Statement changed = *statement;
        changed.value = visit(statement->value, statement->within, {});
        editor_.set(std::move(changed));
      }
    }
    return editor_.finish();
  }

 private:
  /// Whether the reduction reads values that statements inside `iname` give it one by one.
  [[nodiscard]] bool is_fed(const Expr& node, Symbol iname) const {
    return std::ranges::any_of(free_names(node), [&](Symbol name) {
      return std::ranges::any_of(kernel_.writers_of(name), [&](const Statement* writer) {
        return contains(writer->within, iname);
      });
    });
  }

  /// `around` are the original loops around `expr`, and `copies` those of them that were renamed.
  Expr visit(const Expr& expr, Symbols around, Substitution copies) {
    if (expr.is(Op::variable)) {
      return substitute(expr, copies);
    }
    if (!expr.is(Op::reduce)) {
      return map_operands(expr, [&](const Expr& part) { return visit(part, around, copies); });
    }
    ExprNode node = *expr;
    add_all(around, expr->inames);
    const Exprs constraints = iteration_constraints(kernel_, around);
    Domain domain;
    Symbols originals;
    for (Symbol& iname : node.inames) {
      const bool is_shared =
          !taken_.insert(iname).second && (chosen_.empty() || contains(chosen_, iname));
      const bool follows_a_copy = std::ranges::any_of(constraints, [&](const Expr& constraint) {
        return mentions(constraint, iname) && !substitute(constraint, copies).same_node(constraint);
      });
      if ((is_shared || follows_a_copy) && !is_fed(expr, iname)) {
        originals.push_back(iname);
        domain.inames.push_back(editor_.fresh_name(iname.str()));
        copies[iname] = variable(domain.inames.back());
        iname = domain.inames.back();
      }
    }
    for (const Expr& constraint : constraints) {
      if (mentions_any(constraint, originals)) {
        domain.constraints.push_back(substitute(constraint, copies));
      }
    }
    if (!originals.empty()) {
      editor_.add_domain(domain);
    }
    for (std::size_t k = 0; k < originals.size(); ++k) {
      const Loop& loop = kernel_.loop(originals[k]);
      editor_.set(successor(loop, domain.inames[k], loop.tag));
    }
    for (Expr& operand : node.operands) {
      operand = visit(operand, around, copies);
    }
    return Expr(std::move(node));
  }

  const Kernel& kernel_;
  KernelEditor editor_;
  Symbols chosen_;
  SymbolSet taken_;
};

Kernel make_unique(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input, arguments.within);
  return Renamer(kernel, arguments.inames).run(arguments.within);
}

const Definition<Arguments> definition{
    "make_reduction_inames_unique",
    Role::schedule,
    "Gives each reduction loops of its own.",
    make_unique,
    {{"inames", &Arguments::inames}, {"within", &Arguments::within}}};

}  // namespace

Kernel make_reduction_inames_unique(const Kernel& kernel, const Names& inames,
                                    const std::string& within) {
  return definition(kernel, {inames, within});
}

}  // namespace treadle
