#include "transform/inline_call.hpp"

#include <algorithm>

#include "ir/size_literal.hpp"
#include "support/format.hpp"
#include "transform/embedding.hpp"
#include "transform/loop_change.hpp"
#include "transform/rule_uses.hpp"
#include "transform/slices.hpp"
#include "transform/uses.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using Variables = std::vector<const Variable*>;

class Inliner {
 public:
  Inliner(const Kernel& caller, Symbol call, const Kernel& callee)
      : caller_(caller),
        callee_(callee),
        call_(expand_rules(caller, caller.statement(call))),
        prefix_(callee.name() + "_"),
        editor_(caller) {}

  Kernel run() {
    check_call();
    bind_parameters();
    check_parameters();
    const Symbols ready = ids_.empty() ? call_.depends_on : ids_;
    Embedding embedding(editor_, callee_, prefix_);
    for (Statement& statement : embedding.copy([&](const Expr& expr) { return bound(expr); })) {
      add(std::move(statement), ready);
    }
    inherit_assumptions();
    Statement done{.id = call_.id,
                   .kind = StatementKind::nop,
                   .within = call_.within,
                   .depends_on = ids_.empty() ? ready : ids_,
                   .tags = call_.tags,
                   .origins = call_.origins,
                   .derived = call_.derived,
                   .line = call_.line};
    editor_.set(std::move(done));
    return without_loops(editor_.finish(), bound_inames(call_));
  }

 private:
  /// Adds a statement in the place of the call.
  void add(Statement statement, const Symbols& ready) {
    if (statement.depends_on.empty()) {
      statement.depends_on = ready;
    }
    const auto prepend = [](auto& list, const auto& first) {
      list.insert(list.begin(), first.begin(), first.end());
    };
    prepend(statement.within, call_.within);
    prepend(statement.origins, call_.origins);
    prepend(statement.predicates, call_.predicates);
    append(statement.no_sync_with, call_.no_sync_with);
    add_all(statement.tags, call_.tags);
    statement.derived = statement.derived || call_.derived;
    statement.line = call_.line;
    ids_.push_back(statement.id);
    editor_.insert_before(call_.id, std::move(statement));
  }

  [[noreturn]] void refuse_count(std::string_view kind, const Variables& parameters,
                                 std::size_t given) const {
    Symbols names(parameters.size());
    std::ranges::transform(parameters, names.begin(), &Variable::name);
    throw Error(Diagnostic{
        .code = ErrorCode::definition,
        .message = fmt::format("'{}' has {} {} ({}), and the call has {}", callee_.name(),
                               parameters.size(), kind, join(names), given),
        .place = place_of(call_)});
  }

  /// Refuses what would mean something else once the call is several statements.
  void check_call() const {
    Exprs evaluated_once = call_.predicates;
    for_each_expression(call_, [&](const Expr& expr) {
      visit(expr, [&](const Expr& node) {
        append(evaluated_once, is_access(node) ? node->operands : Exprs{});
      });
    });
    if (mentions_any(all_of(evaluated_once), written_names(call_))) {
      refuse(caller_, call_, "a condition or a subscript of the call reads what the call writes",
             "assign it to a temporary first");
    }
    for (const Variable* each : call_.within.empty() ? Variables{} : callee_.variables()) {
      if (each->initializer && callee_.is_written(each->name)) {
        refuse(caller_, call_,
               fmt::format("'{}' of '{}' is written, so it would not have its initializer "
                           "in the next call",
                           each->name, callee_.name()),
               "initialise it with a statement");
      }
    }
  }

  [[nodiscard]] bool is_read(Symbol name) const {
    return std::ranges::any_of(callee_.users_of(name), [&](const Statement* user) {
      return contains(read_names(*user), name);
    });
  }

  void bind_parameters() {
    Variables inputs;
    Variables outputs;
    for (const Variable* each : callee_.arguments()) {
      const bool is_output = each->is_output.value_or(callee_.is_written(each->name));
      if (is_output) {
        outputs.push_back(each);
      }
      if (each->is_input.value_or(!is_output || is_read(each->name))) {
        inputs.push_back(each);
      }
    }
    const Exprs& operands = call_.value->operands;
    if (outputs.size() != call_.targets.size()) {
      refuse_count("outputs", outputs, call_.targets.size());
    }
    if (inputs.size() != operands.size()) {
      refuse_count("inputs", inputs, operands.size());
    }
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      arrays_.emplace(outputs[k]->name, Slice(caller_, call_, call_.targets[k]));
    }
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      if (!arrays_.contains(inputs[k]->name)) {
        bind_input(*inputs[k], operands[k]);
      }
    }
    const Symbols saved = ids_.empty() ? call_.depends_on : ids_;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      if (std::ranges::find(outputs, inputs[k]) != outputs.end()) {
        start_from(arrays_.at(inputs[k]->name), Slice(caller_, call_, operands[k]), saved);
      }
    }
  }

  void bind_input(const Variable& parameter, const Expr& operand) {
    if (parameter.axes.empty() && !callee_.is_written(parameter.name)) {
      bind_value(parameter,
                 operand.is(Op::slice) ? Slice(caller_, call_, operand).at({}, {}) : operand);
      return;
    }
    const Slice slice(caller_, call_, operand);
    arrays_.emplace(parameter.name,
                    is_overwritten(parameter, slice) ? saved_copy(parameter, slice) : slice);
  }

  void bind_value(const Variable& parameter, Expr value) {
    if (parameter.dtype.known() && !(parameter.dtype.is_integer() && is_static(caller_, value))) {
      value = cast(parameter.dtype, value);
    } else if (const auto whole = parameter.dtype.known() ? constant_index(value) : std::nullopt) {
      // A plain literal would be narrowed to the type of what it is combined with.
      value = size_literal(*whole, parameter.dtype);
    }
    const bool is_plain = value->operands.empty() || is_static(caller_, value);
    if (!is_plain || mentions_any(value, written_names(call_))) {
      const Symbol name = editor_.fresh_name(prefix_ + parameter.name.str());
      editor_.set(Variable{.name = name, .kind = VariableKind::temporary});
      add({.id = editor_.fresh_id(name.str()), .targets = {variable(name)}, .value = value},
          call_.depends_on);
      value = variable(name);
    }
    values_.emplace(parameter.name, value);
  }

  /// Whether two slices are the same elements in the same order.
  [[nodiscard]] static bool are_same(const Slice& a, const Slice& b) {
    if (a.array() != b.array() || a.shape() != b.shape()) {
      return false;
    }
    Exprs places;
    for (std::size_t k = 0; k < a.shape().size(); ++k) {
      places.push_back(variable(fmt::format("#{}", k)));
    }
    const auto agree = [](const Expr& x, const Expr& y) {
      return x == y || follows({}, equal(x, y));
    };
    return std::ranges::equal(a.at(places)->operands, b.at(places)->operands, agree);
  }

  [[nodiscard]] static bool are_apart(const Slice& a, const Slice& b) {
    const Expr first = a.at(Exprs(a.shape().size(), variable("#a")));
    const Expr second = b.at(Exprs(b.shape().size(), variable("#b")));
    for (std::size_t k = 0; a.array() == b.array() && k < first->operands.size(); ++k) {
      if (constant_index(first.operand(k) - second.operand(k)).value_or(0) != 0) {
        return true;
      }
    }
    return a.array() != b.array();
  }

  /// Whether the one statement that reads `input` reads just the element that it writes, once.
  [[nodiscard]] bool is_elementwise(Symbol input, Symbol output) const {
    const std::vector<const Statement*> users = callee_.users_of(input);
    if (users.size() != 1 || callee_.writers_of(output) != users || users[0]->targets.size() != 1) {
      return false;
    }
    const Exprs& indices = users[0]->targets[0]->operands;
    const auto differs = [&](const Expr& e) {
      return is_access(e) && e->name == input && e->operands != indices;
    };
    return std::ranges::is_permutation(indices, variables_named(users[0]->within)) &&
           !any_node(users[0]->value, differs) && users[0]->predicates.empty();
  }

  [[nodiscard]] bool is_overwritten(const Variable& parameter, const Slice& slice) const {
    return std::ranges::any_of(arrays_, [&](const auto& entry) {
      return callee_.is_written(entry.first) && !are_apart(slice, entry.second) &&
             !(are_same(slice, entry.second) && is_elementwise(parameter.name, entry.first));
    });
  }

  void copy(const Slice& to, const Slice& from, const Symbols& ready) {
    Statement statement{.id = editor_.fresh_id(prefix_ + "copy")};
    for (const Expr& extent : from.shape()) {
      if (extent.null()) {
        refuse(caller_, call_,
               fmt::format("'{}' must be copied, and its shape is unknown", from.array()));
      }
      const Symbol iname = editor_.fresh_name(prefix_ + "copy_index");
      editor_.add_domain({{iname}, {0 <= variable(iname), variable(iname) < extent}});
      statement.within.push_back(iname);
      statement.origins.push_back({iname, variable(iname)});
    }
    statement.targets = {to.at(variables_named(statement.within), from.shape())};
    statement.value = from.at(variables_named(statement.within));
    add(std::move(statement), ready);
  }

  /// An input keeps the values that it had when the call began.
  Slice saved_copy(const Variable& parameter, const Slice& slice) {
    const Symbol name = editor_.fresh_name(prefix_ + parameter.name.str());
    editor_.set(Variable{.name = name,
                         .kind = VariableKind::temporary,
                         .dtype = caller_.variable(slice.array()).dtype,
                         .axes = axes_of(slice.shape())});
    Slice saved(editor_.finish(), call_, variable(name));
    copy(saved, slice, call_.depends_on);
    return saved;
  }

  /// Gives a parameter that is updated in place its first values.
  void start_from(const Slice& output, const Slice& input, const Symbols& ready) {
    if (are_same(output, input)) {
      return;
    }
    if (!are_apart(output, input)) {
      refuse(caller_, call_,
             fmt::format("'{}' updates a parameter in place, and is given two parts of '{}' for it",
                         callee_.name(), input.array()));
    }
    copy(output, input, ready);
  }

  [[nodiscard]] Exprs shape_of(const Variable& parameter) const {
    Exprs shape;
    for (const Axis& axis : parameter.axes) {
      shape.push_back(axis.extent.null() ? Expr()
                                         : simplify_index(substitute(axis.extent, values_)));
    }
    return shape;
  }

  void check_parameters() {
    for (const Variable* parameter : callee_.arguments()) {
      const auto found = arrays_.find(parameter->name);
      if (found == arrays_.end()) {
        continue;
      }
      const Slice& slice = found->second;
      const auto needed = constant_size(shape_of(*parameter));
      if (const auto given = constant_size(slice.shape()); needed && given && *needed > *given) {
        refuse(caller_, call_,
               fmt::format("'{}' of '{}' has {} elements, and is given {} of '{}'", parameter->name,
                           callee_.name(), *needed, *given, slice.array()));
      }
      Variable array = editor_.finish().variable(slice.array());
      if (parameter->dtype.known() && array.dtype.known() && parameter->dtype != array.dtype) {
        refuse(caller_, call_,
               fmt::format("'{}' of '{}' is {}, and '{}' is {}", parameter->name, callee_.name(),
                           parameter->dtype, array.name, array.dtype));
      }
      array.dtype = array.dtype.known() ? array.dtype : parameter->dtype;
      array.for_atomic = array.for_atomic || parameter->for_atomic;
      editor_.set(std::move(array));
    }
  }

  /// An expression of the callee on the caller's variables.
  [[nodiscard]] Expr bound(const Expr& expr) const {
    const Expr result = rewrite(expr, [&](const Expr& node) {
      if (!is_access(node)) {
        return node;
      }
      if (const auto value = values_.find(node->name); value != values_.end()) {
        return value->second;
      }
      const auto array = arrays_.find(node->name);
      if (array == arrays_.end()) {
        return node;
      }
      return array->second.at(node->operands, node.is(Op::subscript)
                                                  ? shape_of(callee_.variable(node->name))
                                                  : Exprs(node->operands.size()));
    });
    return simplify_subscripts(with_plain_sizes(
        result, [&](Symbol name) { return editor_.finish().find_loop(name) != nullptr; }));
  }

  void inherit_assumptions() {
    const auto is_size = [&](Symbol name) {
      const Variable* argument = caller_.find_variable(name);
      return argument != nullptr && argument->kind == VariableKind::value;
    };
    for (const Expr& each : callee_.settings().assumptions) {
      const Expr assumption = simplify_condition(bound(each));
      if (contradictory({assumption})) {
        refuse(caller_, call_,
               fmt::format("the call breaks the assumption {} of '{}'", each, callee_.name()));
      }
      if (std::ranges::all_of(free_names(assumption), is_size) &&
          !implies(editor_.settings().assumptions, assumption)) {
        editor_.settings().assumptions.push_back(assumption);
      }
    }
  }

  const Kernel& caller_;
  const Kernel& callee_;
  Statement call_;
  std::string prefix_;
  KernelEditor editor_;
  std::unordered_map<Symbol, Slice> arrays_;
  Substitution values_;
  Symbols ids_;
};

}  // namespace

Kernel inline_call(const Kernel& caller, Symbol call, const Kernel& callee) {
  return Inliner(caller, call, callee).run();
}

}  // namespace treadle
