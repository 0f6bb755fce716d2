#include "transform/reduction/expansion.hpp"

#include <algorithm>
#include <string>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "transform/reduction/scan.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/support/error.hpp"

namespace treadle::reduction {
namespace {

/// From the outside in, as a reduction that commutes is nested.
enum class Level : std::uint8_t { group, item, lane, sequence };

Level level_of(const Kernel& kernel, Symbol iname) {
  const Tag tag = kernel.loop(iname).tag;
  if (tag.kind == TagKind::group) {
    return Level::group;
  }
  if (tag.is_hardware()) {
    return Level::item;
  }
  return tag.is_lane() ? Level::lane : Level::sequence;
}

Items most_items(const Kernel& kernel, const Symbols& inames) {
  Items most;
  for (const Symbol iname : inames) {
    most = std::ranges::max(most, items_of(kernel, iname), {}, &Items::count);
  }
  return most;
}

bool has_reduction(const Expr& expr) {
  return any_node(expr, [](const Expr& node) { return node.is(Op::reduce); });
}

/// `site` under a condition that may be evaluated once the statements `after` have run.
Site guarded(Site site, Expr condition, const Symbols& after) {
  site.predicates.push_back(std::move(condition));
  add_all(site.after, after);
  return site;
}

}  // namespace

Site Site::inside(const Symbols& inames) const {
  Site site = *this;
  add_all(site.within, inames);
  return site;
}

Expansion::Expansion(KernelEditor& editor, const Statement& original)
    : editor_(editor),
      before_(editor.finish()),
      original_(original),
      bound_(bound_inames(original)) {}

Symbols Expansion::run() {
  Site site{original_.within, {}, original_.derived};
  Symbols after;
  for (const Expr& predicate : original_.predicates) {
    const Expr condition = decide(predicate, site, after);
    site = guarded(site, condition, after);
  }
  Exprs targets;
  for (const Expr& target : original_.targets) {
    targets.push_back(expand(target, site, after));
  }
  Expr value = original_.value;
  if (value.is(Op::reduce) && targets.size() == 2) {
    const Operation operation = operation_of(value);
    const Values state = realize(value, operation, site);
    const Exprs results = operation.results(state.parts);
    add_all(after, state.after);
    after = {add(statement_at(site, {targets[0]}, results[0], after), "first")};
    targets = {targets[1]};
    value = results[1];
  } else if (!value.null()) {
    value = expand(value, site, after);
  }
  Statement last = statement_at(site, std::move(targets), std::move(value), after);
  last.id = original_.id;
  last.kind = original_.kind;
  last.atomic = original_.atomic;
  editor_.set(std::move(last));
  return added_;
}

Expr Expansion::expand(const Expr& expr, const Site& site, Symbols& after) {
  if (!has_reduction(expr)) {
    return expr;
  }
  if (expr.is(Op::reduce)) {
    const Operation operation = operation_of(expr);
    if (operation.width() != 1) {
      throw Error({.code = ErrorCode::definition,
                   .message = fmt::format("'{}' has two results", expr->name),
                   .place = place_of(original_),
                   .help = "assign it to two variables in a statement of its own"});
    }
    const Values state = realize(expr, operation, site);
    add_all(after, state.after);
    return operation.results(state.parts)[0];
  }
  const bool is_lazy = expr.is(Op::select) || expr.is(Op::logical_and) || expr.is(Op::logical_or);
  if (!is_lazy) {
    return map_operands(expr, [&](const Expr& operand) { return expand(operand, site, after); });
  }
  // A side that is not evaluated may reach outside its arrays.
  Symbols decided;
  const Expr condition = decide(expr.operand(0), site, decided);
  add_all(after, decided);
  Exprs operands{condition};
  for (std::size_t side = 1; side < expr->operands.size(); ++side) {
    const bool if_true = side == 1 && !expr.is(Op::logical_or);
    const Site taken = guarded(site, if_true ? condition : !condition, decided);
    operands.push_back(expand(expr.operand(side), taken, after));
  }
  return with_operands(expr, std::move(operands));
}

Expr Expansion::decide(const Expr& condition, const Site& site, Symbols& after) {
  if (!has_reduction(condition)) {
    return condition;
  }
  if (condition.is(Op::logical_and)) {
    // The parts that compare indices stay in sight of the checks of bounds.
    const Expr first = decide(condition.operand(0), site, after);
    return first && decide(condition.operand(1), guarded(site, first, after), after);
  }
  Values value{{}, after};
  value.parts = {expand(condition, site, value.after)};
  const Operation flag("any", {boolean});
  value = assign(add_storage(flag, "holds", AddressSpace::private_), value, site, "condition");
  after = value.after;
  return value.parts[0];
}

Operation Expansion::operation_of(const Expr& node) const {
  if (!Operation::has_two_results(node->name)) {
    return {node->name, {type_of(before_, node)}};
  }
  const Expr* innermost = &node;
  while ((*innermost)->operands.size() == 1 && innermost->operand(0).is(Op::reduce)) {
    innermost = &innermost->operand(0);
  }
  if ((*innermost)->operands.size() != 2) {
    throw Error({.code = ErrorCode::definition,
                 .message = fmt::format("'{}' takes two values after its loops", node->name),
                 .place = place_of(original_)});
  }
  return {node->name,
          {type_of(before_, innermost->operand(0)), type_of(before_, innermost->operand(1))}};
}

Values Expansion::elements_of(const Exprs& operands, const Operation& operation, const Site& site) {
  if (operands.size() < operation.width()) {
    return realize(operands[0], operation, site);
  }
  Values elements;
  for (const Expr& operand : operands) {
    elements.parts.push_back(expand(operand, site, elements.after));
  }
  return elements;
}

Values Expansion::realize(const Expr& node, const Operation& operation, const Site& site) {
  if (const Symbol sweep = sweep_of(node); !sweep.empty()) {
    if (const auto scan = find_scan(kernel(), site, node, sweep).scan) {
      return realize_scan(*this, *scan, node, operation, site);
    }
  }
  return reduce({operation, node->inames,
                 [&](const Site& inner) { return elements_of(node->operands, operation, inner); }},
                site);
}

Values Expansion::reduce(const Reduction& reduction, const Site& site) {
  if (reduction.inames.empty()) {
    return reduction.elements(site);
  }
  const Kernel present = kernel();
  const auto level = [&](Symbol iname) { return level_of(present, iname); };
  Symbols inames = reduction.inames;
  if (reduction.operation.commutes()) {
    std::ranges::stable_sort(inames, {}, level);
  }
  const Level outermost = level(inames.front());
  const bool one_at_a_time = outermost == Level::item || outermost == Level::lane;
  const auto rest =
      one_at_a_time ? inames.begin() + 1
                    : std::ranges::find_if(inames, [&](Symbol i) { return level(i) != outermost; });
  const Reduction inner{reduction.operation, {rest, inames.end()}, reduction.elements};
  const Reduction outer{reduction.operation, {inames.begin(), rest}, [&](const Site& inside) {
                          return reduce(inner, inside);
                        }};
  switch (outermost) {
    case Level::group:
      return reduce_across_groups(*this, outer, site, most_items(present, inner.inames));
    case Level::item:
      return reduce_across_items(*this, outer, site);
    case Level::lane:
      return reduce_across_lanes(*this, outer, site);
    case Level::sequence:
      break;
  }
  return reduce_in_sequence(*this, outer, site);
}

Exprs Expansion::add_storage(const Operation& operation, std::string_view name, AddressSpace space,
                             const Exprs& extents, const Exprs& indices) {
  Exprs accesses;
  for (std::size_t part = 0; part < operation.width(); ++part) {
    const Symbol fresh = editor_.fresh_name(name);
    editor_.set(Variable{.name = fresh,
                         .kind = VariableKind::temporary,
                         .dtype = operation.state_type(part),
                         .axes = axes_of(extents),
                         .address_space = space,
                         .is_accumulator = true});
    accesses.push_back(extents.empty() ? variable(fresh) : subscript(fresh, indices));
  }
  return accesses;
}

Symbol Expansion::add_loop(std::string_view name, Tag tag,
                           const std::function<Exprs(const Expr&)>& constraints_of) {
  const Symbol iname = editor_.fresh_name(name);
  editor_.add_domain({{iname}, constraints_of(variable(iname))});
  editor_.set(Loop{.name = iname, .tag = tag, .cause = current_step()});
  return iname;
}

Symbol Expansion::add_loop(std::string_view name, Tag tag, std::int64_t count) {
  return add_loop(name, tag, [&](const Expr& index) { return Exprs{index >= 0, index < count}; });
}

Copies Expansion::copy_loops(const Symbols& inames, const Symbols& outer,
                             const CopyOptions& options) {
  const Kernel present = kernel();
  Copies copies;
  for (const Symbol iname : inames) {
    copies.inames.push_back(editor_.fresh_name(iname.str()));
    copies.values[iname] = variable(copies.inames.back());
  }
  Domain domain{copies.inames};
  Expr& last = copies.values[inames.back()];
  if (options.spread.count > 1) {
    const Items& items = options.spread;
    copies.inames.push_back(add_loop(inames.back().str() + "_item", items.tag, items.count));
    last = items.count * last + variable(copies.inames.back());
  }
  if (!options.below.null()) {
    domain.constraints.push_back(last < options.below);
  }
  Symbols all = outer;
  add_all(all, inames);
  const Exprs outside = facts_within(present, outer);
  for (const Expr& constraint : iteration_constraints(present, all)) {
    // A part of a split loop may be empty by a condition that does not name it.
    if (mentions_any(constraint, inames) || !implies(outside, constraint)) {
      domain.constraints.push_back(substitute(constraint, copies.values));
    }
  }
  editor_.add_domain(std::move(domain));
  for (std::size_t k = 0; k < inames.size(); ++k) {
    editor_.set(Loop{.name = copies.inames[k],
                     .tag = options.keep_tags ? present.loop(inames[k]).tag : Tag{},
                     .cause = current_step()});
  }
  return copies;
}

Statement Expansion::statement_at(const Site& site, Exprs targets, Expr value,
                                  const Symbols& after) const {
  Statement statement = original_;
  statement.kind = StatementKind::assign;
  statement.targets = std::move(targets);
  statement.value = std::move(value);
  statement.within = site.within;
  statement.predicates = site.predicates;
  statement.derived = site.derived;
  statement.atomic = false;
  statement.instruction = {};

  const Symbols reads = read_names(statement);
  const auto reads_from = [&](const Statement& other) {
    return contains_any(written_names(other), reads);
  };
  const auto is_outside = [&](const Symbols& inames) {
    return std::ranges::any_of(inames, [&](Symbol iname) {
      return contains(bound_, iname) && !contains(site.within, iname);
    });
  };
  // What is inside a reduction's loops must not come before the statements outside them.
  std::erase_if(statement.depends_on, [&](Symbol id) {
    const Statement* other = before_.find_statement(id);
    return other != nullptr && is_outside(other->within) && !reads_from(*other);
  });
  add_all(statement.depends_on, after);
  add_all(statement.depends_on, site.after);
  std::erase_if(statement.moved, [&](const MovedAccess& moved) {
    const Statement* mover = before_.find_statement(moved.statement);
    if (moved.is_write) {
      return !contains_any(written_names(statement), written_names(original_));
    }
    // Where the original does not read the copy itself, any of its parts may stand for the read.
    const bool read_elsewhere = mover != nullptr && !reads_from(*mover) &&
                                contains_any(written_names(*mover), read_names(original_));
    return read_elsewhere || is_outside(free_names(moved.access));
  });
  return statement;
}

Symbol Expansion::add(Statement statement, std::string_view purpose) {
  statement.id = editor_.fresh_id(fmt::format("{}_{}", original_.id, purpose));
  added_.push_back(statement.id);
  editor_.insert_before(original_.id, std::move(statement));
  return added_.back();
}

Values Expansion::assign(const Exprs& targets, const Values& values, const Site& site,
                         std::string_view purpose) {
  Symbols after = values.after;
  for (std::size_t part = targets.size(); part-- > 0;) {
    Statement statement = statement_at(site, {targets[part]}, values.parts[part], after);
    if (purpose == "update") {
      statement.instruction = original_.instruction;
    }
    const Symbol id = add(std::move(statement), purpose);
    if (part == 0) {
      after.clear();
    }
    after.push_back(id);
  }
  return {targets, after};
}

Values Expansion::update(const Operation& operation, const Values& state, Values elements,
                         const Site& site) {
  if (operation.width() > 1) {
    // `combine` names each element several times.
    elements = assign(add_storage(operation, "element", AddressSpace::private_), elements, site,
                      "element");
  }
  add_all(elements.after, state.after);
  return assign(state.parts, {operation.combine(state.parts, elements.parts), elements.after}, site,
                "update");
}

Symbol Expansion::add_global_barrier(const Symbols& within, const Symbols& after) {
  Statement barrier{.kind = StatementKind::global_barrier,
                    .within = within,
                    .depends_on = after,
                    .derived = true,
                    .line = original_.line};
  return add(std::move(barrier), "barrier");
}

Values reduce_in_sequence(Expansion& expansion, const Reduction& reduction, const Site& site) {
  const Operation& operation = reduction.operation;
  const Exprs accumulator = expansion.add_storage(operation, "acc_" + join(reduction.inames, "_"),
                                                  AddressSpace::private_);
  const Values initial = expansion.assign(accumulator, {operation.identity()}, site, "init");
  const Site inside = site.inside(reduction.inames);
  return expansion.update(operation, initial, reduction.elements(inside), inside);
}

}  // namespace treadle::reduction
