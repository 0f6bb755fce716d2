#include <algorithm>
#include <limits>
#include <optional>
#include <unordered_map>

#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// The most elements that are kept for each iteration of the loops around a hoisted reduction.
constexpr std::int64_t most_scratch = 4096;
constexpr std::int64_t small_scratch = 1024;

struct Arguments {
  std::string within;
  Names inames;
};

/// Where a reduction is computed: inside `shared` loops of its statement, and copies of `swept`.
struct Place {
  Symbols shared;
  Symbols swept;
};

Expr with_loop_renamed(const Expr& reduction, Symbol iname, Symbol copy) {
  ExprNode renamed = *reduction;
  std::ranges::replace(renamed.inames, iname, copy);
  renamed.operands = {substitute(reduction.operand(0), iname, variable(copy))};
  return Expr(std::move(renamed));
}

/// The last axis of any subscript that names one of the loops, as a count from the end, negated.
std::ptrdiff_t axis_named(const Expr& expr, const Symbols& inames) {
  std::ptrdiff_t place = std::numeric_limits<std::ptrdiff_t>::min();
  visit(expr, [&](const Expr& part) {
    for (std::ptrdiff_t axis = 0; is_access(part) && axis < std::ssize(part->operands); ++axis) {
      if (mentions_any(part.operand(axis), inames)) {
        place = std::max(place, axis - std::ssize(part->operands));
      }
    }
  });
  return place;
}

class Hoister {
 public:
  Hoister(const Kernel& kernel, KernelEditor& editor, const Statement& statement,
          const Symbols& apart)
      : kernel_(kernel), editor_(editor), statement_(statement), apart_(apart) {}

  void run() {
    Statement changed = statement_;
    changed.value = visit(statement_.value, reference_nest(kernel_, statement_));
    if (!added_.empty()) {
      add_all(changed.depends_on, added_);
      editor_.set(std::move(changed));
    }
  }

 private:
  Expr visit(const Expr& expr, const Symbols& around) {
    if (expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or)) {
      Exprs operands = expr->operands;
      operands[0] = visit(operands[0], around);
      return with_operands(expr, std::move(operands));
    }
    Symbols inside = around;
    append(inside, expr->inames);
    Expr node = map_operands(expr, [&](const Expr& operand) { return visit(operand, inside); });
    if (!node.is(Op::reduce) || node->operands.size() != 1 || statement_.targets.size() != 1) {
      return node;
    }
    if (const auto found = hoisted_.find(node); found != hoisted_.end()) {
      return found->second;
    }
    const std::optional<Place> place = place_of(node, around);
    return place ? hoisted_[node] = hoist(node, *place) : node;
  }

  [[nodiscard]] std::optional<Place> place_of(const Expr& node, const Symbols& around) const {
    const Kernel present = editor_.finish();
    Symbols own;
    treadle::visit(node, [&](const Expr& part) { add_all(own, part->inames); });
    Symbols all = around;
    add_all(all, own);
    Exprs bounds = iteration_constraints(present, all);
    std::erase_if(bounds, [&](const Expr& bound) { return !mentions_any(bound, own); });

    // The reduction cannot leave these, nor run in copies of them.
    const bool goes_apart = contains_any(node->inames, apart_);
    Symbols pinned = goes_apart ? Symbols{} : free_names(all_of(bounds));
    Symbols read = free_names(node);
    add_all(read, free_names(all_of(bounds)));
    for (const Symbol name : read) {
      for (const Statement* writer : present.writers_of(name)) {
        add_all(pinned, writer->id == statement_.id ? around : writer->within);
      }
    }
    if (goes_apart) {
      return place_apart(node, around, read, pinned);
    }
    Place place;
    bool leaves_one = false;
    for (const Symbol iname : around) {
      const bool is_needed = contains(read, iname) || contains(pinned, iname);
      const bool is_shared = is_needed && !leaves_one && contains(statement_.within, iname);
      if (is_needed && !is_shared && contains(pinned, iname)) {
        return std::nullopt;
      }
      if (is_needed) {
        (is_shared ? place.shared : place.swept).push_back(iname);
      }
      leaves_one = leaves_one || !is_needed;
    }
    if (!leaves_one) {
      return std::nullopt;
    }
    return with_room(std::move(place), pinned);
  }

  /// Inside only those loops in which what it reads is written.
  [[nodiscard]] std::optional<Place> place_apart(const Expr& node, const Symbols& around,
                                                 const Symbols& read, const Symbols& pinned) const {
    Place place;
    for (const Symbol iname : around) {
      if (contains(pinned, iname) &&
          (!place.swept.empty() || !contains(statement_.within, iname))) {
        return std::nullopt;
      }
      if (contains(pinned, iname) || contains(read, iname)) {
        (contains(pinned, iname) ? place.shared : place.swept).push_back(iname);
      }
    }
    // The array's axes follow those of what it reads. A loop that only bounds stands for its own.
    std::ranges::stable_sort(place.swept, {}, [&](Symbol iname) {
      return axis_named(node.operand(0), mentions(node, iname) ? Symbols{iname} : node->inames);
    });
    return with_static_bounds(std::move(place));
  }

  /// A large array is filled in a nest of its own.
  [[nodiscard]] std::optional<Place> with_room(Place place, const Symbols& pinned) const {
    std::int64_t elements = 1;
    for (const Symbol iname : place.swept) {
      const std::int64_t count = extent_of(kernel_, iname).most.value_or(most_scratch + 1);
      elements = std::min(elements * std::min(count, most_scratch + 1), most_scratch + 1);
    }
    // A small array for several iterations leaves the loops side by side free to run in parallel.
    while (!place.swept.empty() && place.shared.size() > 1 &&
           !contains(pinned, place.shared.back())) {
      const std::int64_t count =
          extent_of(kernel_, place.shared.back()).most.value_or(most_scratch);
      if (count > small_scratch / std::max<std::int64_t>(elements, 1)) {
        break;
      }
      elements *= count;
      place.swept.insert(place.swept.begin(), place.shared.back());
      place.shared.pop_back();
    }
    if (elements > most_scratch) {
      if (contains_any(place.shared, pinned)) {
        return std::nullopt;
      }
      append(place.shared, place.swept);
      place = {{}, place.shared};
    }
    return with_static_bounds(std::move(place));
  }

  [[nodiscard]] std::optional<Place> with_static_bounds(Place place) const {
    const bool has_static_bounds = std::ranges::all_of(place.swept, [&](Symbol iname) {
      const LoopExtent extent = extent_of(kernel_, iname);
      return is_static(kernel_, extent.first) && is_static(kernel_, extent.last);
    });
    return has_static_bounds ? std::optional(std::move(place)) : std::nullopt;
  }

  Expr hoist(const Expr& node, const Place& place) {
    const Symbol name = editor_.fresh_name(node->name.str() + "_" + join(node->inames, "_"));
    Domain domain;
    Substitution copies;
    Exprs extents;
    Exprs indices;
    for (const Symbol iname : place.swept) {
      const LoopExtent extent = extent_of(kernel_, iname);
      domain.inames.push_back(editor_.fresh_name(iname.str()));
      copies[iname] = variable(domain.inames.back());
      extents.push_back(extent.most ? Expr(*extent.most)
                                    : simplify_index(extent.last - extent.first + 1));
      indices.push_back(simplify_index(variable(iname) - extent.first));
    }
    Symbols needed = place.shared;
    append(needed, place.swept);
    // The loops of a reduction that goes apart may have bounds that name the loops around it.
    Symbols copied = place.swept;
    Expr value = substitute(node, copies);
    for (const Symbol iname : contains_any(node->inames, apart_) ? node->inames : Symbols{}) {
      const Symbol copy = domain.inames.emplace_back(editor_.fresh_name(iname.str()));
      copies[iname] = variable(copy);
      value = with_loop_renamed(value, iname, copy);
      needed.push_back(iname);
      copied.push_back(iname);
    }
    for (const Expr& constraint : iteration_constraints(kernel_, needed)) {
      if (mentions_any(constraint, copied)) {
        domain.constraints.push_back(substitute(constraint, copies));
      }
    }
    Expr element = extents.empty() ? variable(name) : subscript(name, indices);
    Statement statement{.id = editor_.fresh_id(name.str()),
                        .targets = {substitute(element, copies)},
                        .value = value,
                        .within = place.shared,
                        .derived = true,
                        .line = statement_.line};
    for (const Symbol iname : place.swept) {
      statement.within.push_back(copies[iname]->name);
    }
    const Kernel present = editor_.finish();
    for (const Symbol read : free_names(node)) {
      for (const Statement* writer : present.writers_of(read)) {
        if (contains(added_, writer->id) || depends_on(kernel_, statement_.id, writer->id)) {
          add_unique(statement.depends_on, writer->id);
        }
      }
    }
    // Loops whose bounds come from data, and barriers, come first too.
    for (const Symbol id : statement_.depends_on) {
      const Statement* earlier = kernel_.find_statement(id);
      if (earlier != nullptr && contains_all(place.shared, earlier->within)) {
        add_unique(statement.depends_on, id);
      }
    }
    editor_.set(Variable{.name = name,
                         .kind = VariableKind::temporary,
                         .dtype = type_of(present, node),
                         .axes = axes_of(extents)});
    if (!domain.inames.empty()) {
      editor_.add_domain(std::move(domain));
    }
    added_.push_back(statement.id);
    editor_.insert_before(statement_.id, std::move(statement));
    return element;
  }

  const Kernel& kernel_;
  KernelEditor& editor_;
  const Statement& statement_;
  const Symbols& apart_;
  std::unordered_map<Expr, Expr> hoisted_;
  Symbols added_;
};

Kernel hoist_all(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input, arguments.within);
  const Symbols apart = present_loops(kernel, arguments.inames);
  KernelEditor editor(kernel);
  for (const Statement* statement : matching(kernel, arguments.within)) {
    if (statement->predicates.empty() && statement->moved.empty() &&
        !bound_inames(*statement).empty()) {
      Hoister(kernel, editor, *statement, apart).run();
    }
  }
  const Kernel hoisted = editor.finish();
  Symbols unused = apart;
  std::erase_if(unused, [&](Symbol iname) { return !hoisted.users_of(iname).empty(); });
  return unused.empty() ? hoisted : without_loops(hoisted, unused);
}

const Definition<Arguments> definition{
    "hoist_reductions",
    Role::schedule,
    "Computes reductions outside the loops that they do not depend on.",
    hoist_all,
    {{"within", &Arguments::within}, {"inames", &Arguments::inames}}};

}  // namespace

Kernel hoist_reductions(const Kernel& kernel, const std::string& within, const Names& inames) {
  return definition(kernel, {within, inames});
}

}  // namespace treadle
