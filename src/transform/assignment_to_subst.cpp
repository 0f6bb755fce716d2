#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/definitions.hpp"
#include "transform/loop_change.hpp"
#include "transform/placement.hpp"
#include "transform/rule_uses.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/rules.hpp"
#include "treadle/transform/statements.hpp"

namespace treadle {
namespace {

struct Arguments : AssignmentToSubstOptions {
  Symbol name;
};

bool are_apart(const Expr& a, const Expr& b) {
  for (std::size_t k = 0; a->op == b->op && k < std::min(a->operands.size(), b->operands.size());
       ++k) {
    const auto first = constant_index(a.operand(k));
    const auto second = constant_index(b.operand(k));
    if (first && second && first != second) {
      return true;
    }
  }
  return false;
}

/// Whether `statement` writes no element that `access` can be.
bool spares(const Statement& statement, const Expr& access) {
  return std::ranges::all_of(statement.targets, [&](const Expr& target) {
    return base_access(target)->name != access->name || are_apart(base_access(target), access);
  });
}

/// A read, the assignment that reaches it, and the order of other statements against both.
class Flow {
 public:
  Flow(const Kernel& kernel, const UseSite& read)
      : kernel_(kernel), read_(read), after_read_(descendants_of(kernel, {read.statement})) {
    after_read_.insert(read.statement->id);
    std::vector<const Statement*> writers = ancestors_of(kernel, {read.statement});
    std::erase_if(writers, [&](const Statement* each) { return spares(*each, element()); });
    for (const Statement* each : ancestors_of(kernel, writers)) {
      before_write_.insert(each->id);
    }
    std::erase_if(writers, [&](const Statement* each) { return before_write_.contains(each->id); });
    if (writers.size() != 1) {
      fail(fmt::format("{} assignments reach this read, where one must", writers.size()));
    }
    writer_ = writers.front();
  }

  [[nodiscard]] const Statement& writer() const { return *writer_; }

  void check() {
    if (writer_->targets.size() != 1 || !is_access(writer_->targets[0]) || writer_->atomic ||
        read_.statement->derived) {
      fail(fmt::format("statement '{}' is not a plain assignment to a plain reader", writer_->id));
    }
    // Whether such a copy is stale is judged at the statement that uses it, which would be gone.
    if (!writer_->moved.empty()) {
      fail(fmt::format("statement '{}' uses a copy of '{}', which the kernel also writes",
                       writer_->id, writer_->moved.front().access->name),
           "make the rule first, and the copy after it");
    }
    const std::optional<Substitution> instance = writing_instance(kernel_, *writer_, read_);
    if (!instance) {
      fail(fmt::format("statement '{}' may not have written what is read here", writer_->id));
    }
    instance_ = *instance;
    for (const auto& [iname, value] : instance_) {
      if (contains(read_.loops, iname) &&
          !follows(facts_of(kernel_, read_), value <= variable(iname))) {
        fail(fmt::format("the element is written in a later iteration of '{}'", iname));
      }
    }
    const Statement plain = expand_rules(kernel_, *writer_);
    if (mentions(plain.value, read_.expr->name)) {
      fail(fmt::format("statement '{}' reads it as well, and is not selected", writer_->id));
    }
    const Expr bounds = all_of(reduction_bounds(kernel_, plain.value, writer_->within));
    if (substitute(bounds, instance_) !=
            all_of(reduction_bounds(kernel_, plain.value, read_.loops)) ||
        contains_any(read_.loops, bound_inames(plain))) {
      fail("a reduction in it would run over other values here");
    }
    expect_unchanged(plain.targets[0]);
    for (const Expr& source : changing_reads(kernel_, plain.value && bounds)) {
      expect_unchanged(source);
    }
  }

 private:
  [[nodiscard]] Expr element() const { return element_of(read_.expr->name, read_.indices); }

  [[noreturn]] void fail(const std::string& reason,
                         const std::string& help = "keep it as a temporary") const {
    refuse(kernel_, *read_.statement,
           fmt::format("'{}' cannot become a rule: {}", read_.expr->name, reason), help);
  }

  [[nodiscard]] bool is_same_iteration(Symbol iname) const {
    return contains(writer_->within, iname) && contains(read_.loops, iname) &&
           substitute(variable(iname), instance_) == variable(iname);
  }

  /// Whether `other` leaves alone, from the write to the read, an element that the writer names.
  [[nodiscard]] bool leaves_alone(const Statement& other, const Expr& access) const {
    const bool is_before =
        before_write_.contains(other.id) || (&other == writer_ && access->name == read_.expr->name);
    if (!is_before && !after_read_.contains(other.id)) {
      return false;
    }
    // In a loop that moves on between the two, each iteration must have elements of its own.
    const Expr seen = simplify_subscripts(is_before ? access : substitute(access, instance_));
    const Expr target = simplify_subscripts(expand_rules(kernel_, other.targets.front()));
    return std::ranges::all_of(other.within, [&](Symbol iname) {
      const bool is_shared = contains(writer_->within, iname) || contains(read_.loops, iname);
      const bool owns =
          other.targets.size() == 1 && target == seen &&
          std::ranges::any_of(target->operands, [&](const Expr& index) {
            return free_names(index) == Symbols{iname} && linear_of(index).coefficient(iname) != 0;
          });
      const bool is_between = !is_before && contains(writer_->within, iname);
      return !is_shared || is_same_iteration(iname) || (owns && !is_between);
    });
  }

  void expect_unchanged(const Expr& access) const {
    const Expr at_read = substitute(access, instance_);
    for (const Statement* other : kernel_.writers_of(access->name)) {
      if (!spares(*other, at_read) && !leaves_alone(*other, access)) {
        fail(fmt::format("statement '{}' may overwrite '{}' between statement '{}' and this read",
                         other->id, access->name, writer_->id));
      }
    }
  }

  const Kernel& kernel_;
  const UseSite& read_;
  const Statement* writer_ = nullptr;
  SymbolSet before_write_;
  SymbolSet after_read_;
  Substitution instance_;
};

/// The value as the variable would have held it.
Expr stored_value(const Kernel& kernel, const Statement& writer, const Variable& stored) {
  const Expr value = expand_rules(kernel, writer.value);
  const DType type = type_of(kernel, value);
  const DType held = stored.dtype.known() ? stored.dtype : type;
  const bool converts = held.known() && (held != type || is_weak(kernel, value));
  return converts ? cast(held, writer.value) : writer.value;
}

/// Drops the conversions of loop arithmetic inside subscripts, which would hide it from the proofs.
Expr with_plain_subscripts(const Kernel& kernel, const Expr& expr) {
  const auto is_needless = [&](const Expr& node) {
    return node.is(Op::cast) && node->type == kernel.settings().index_dtype &&
           is_static(kernel, node.operand(0));
  };
  return rewrite(expr, [&](const Expr& node) {
    const Expr plain = node.is(Op::subscript) ? expand_rules(kernel, node) : Expr();
    if (plain.null() || !any_node(plain, is_needless)) {
      return node;
    }
    return simplify_subscripts(
        rewrite(plain, [&](const Expr& e) { return is_needless(e) ? e.operand(0) : e; }));
  });
}

/// The rule has a parameter for each subscript that moves with one of the writer's loops.
std::pair<Rule, std::vector<std::size_t>> rule_for(const Kernel& kernel, const Statement& writer,
                                                   const Variable& stored) {
  Rule rule;
  std::vector<std::size_t> axes;
  Substitution shifted;
  const Exprs indices = expand_rules(kernel, writer.targets[0])->operands;
  for (std::size_t k = 0; k < indices.size(); ++k) {
    const Linear linear = linear_of(indices[k]);
    for (const Symbol iname : writer.within) {
      const std::int64_t sign = linear.coefficient(iname);
      if (std::abs(sign) == 1 && linear.terms.size() == 1 && !contains(rule.parameters, iname)) {
        rule.parameters.push_back(iname);
        axes.push_back(k);
        shifted.emplace(iname, simplify_index(sign * (variable(iname) - linear.constant)));
      }
    }
  }
  const Expr value = stored_value(kernel, writer, stored);
  rule.body = simplify_subscripts(
      substitute(expand_only(kernel, value, rules_naming(kernel, rule.parameters)), shifted));
  return {rule, axes};
}

/// Replaces the reads that one assignment reaches. Nothing if there are none.
std::optional<Kernel> convert_one(const Kernel& kernel, const Arguments& arguments) {
  Uses reads(kernel, arguments.name);
  reads.keep_matching(arguments.within);
  // An assignment that reads the variable itself waits until that read is replaced.
  const Statement* writer = nullptr;
  for (const UseSite& read : reads.chosen()) {
    const Statement& reaching = Flow(kernel, read).writer();
    if (writer == nullptr || std::ranges::count(reads.statements(), writer) > 0) {
      writer = &reaching;
    }
  }
  if (writer == nullptr) {
    return std::nullopt;
  }
  KernelEditor editor(kernel);
  auto [rule, axes] = rule_for(kernel, *writer, kernel.variable(arguments.name));
  const Symbols extra = present_loops(kernel, arguments.extra_arguments);
  reads.keep_if([&, &rule = rule](const UseSite& read) {
    Flow flow(kernel, read);
    if (&flow.writer() != writer) {
      return false;
    }
    flow.check();
    const Substitution instance = writing_instance(kernel, *writer, read).value_or(Substitution{});
    for (const auto& [iname, value] : instance) {
      if (!contains(rule.parameters, iname) && value != variable(iname)) {
        refuse(kernel, *writer,
               fmt::format("the subscripts of '{}' must be loops", arguments.name));
      }
    }
    return true;
  });
  if (reads.chosen().empty()) {
    refuse(kernel, *writer, fmt::format("reads of '{}' that look alike differ", arguments.name));
  }
  rule.name = editor.fresh_name(arguments.name.str() + "_subst");
  append(rule.parameters, extra);
  const auto use_rule = [&, &rule = rule, &axes = axes](const Expr& read) {
    Exprs operands;
    for (const std::size_t axis : axes) {
      operands.push_back(read.operand(axis));
    }
    append(operands, variables_named(extra));
    return call(rule.name, operands);
  };
  reads.replace(editor, use_rule, extra,
                [&](Statement& reader) { add_all(reader.depends_on, writer->depends_on); });
  editor.set(rule);
  const Kernel ruled = editor.finish();
  for (const Symbol id : ids_of(reads.statements())) {
    editor.set(map_expressions(ruled.statement(id),
                               [&](const Expr& e) { return with_plain_subscripts(ruled, e); }));
  }
  return without_unused_rules(editor.finish(), reads.carriers());
}

Kernel without_variable(const Kernel& kernel, const Arguments& arguments) {
  const Symbol name = arguments.name;
  const bool is_kept = kernel.variable(name).is_argument() && arguments.force_retain_argument;
  const std::vector<const Statement*> writers = kernel.writers_of(name);
  const auto is_reader = [&](const Statement* user) {
    return user->targets.size() != 1 || contains(read_names(expand_rules(kernel, *user)), name);
  };
  if (is_kept || !kernel.domains_using(name).empty() ||
      std::ranges::any_of(users_through_rules(kernel, {name}), is_reader)) {
    return kernel;
  }
  std::vector<std::string> ids;
  Symbols loops;
  for (const Statement* writer : writers) {
    ids.push_back(writer->id.str());
    add_all(loops, writer->within);
  }
  KernelEditor editor(remove_instructions(kernel, ids));
  editor.remove_variable(name);
  // A statement that is in one loop and not another decides how the two nest.
  const Kernel fewer = editor.finish();
  for (const Symbol iname : loops) {
    for (const Statement* other : fewer.users_of(iname)) {
      if (other->origins.size() > 1) {
        if (Symbols nest = reference_nest(kernel, *other); nest != reference_nest(fewer, *other)) {
          editor.add_nesting({std::move(nest), Nesting::Source::priority, current_step()});
        }
      }
    }
  }
  return without_loops(editor.finish(), loops);
}

Kernel convert(const Kernel& kernel, const Arguments& arguments) {
  static_cast<void>(kernel.variable(arguments.name));
  std::optional<Kernel> next = convert_one(kernel, arguments);
  if (!next) {
    refuse(kernel, fmt::format("no statement that is selected reads '{}'", arguments.name));
  }
  Kernel result;
  for (; next; next = convert_one(result, arguments)) {
    result = *next;
  }
  return without_variable(result, arguments);
}

const Definition<Arguments> definition{
    "assignment_to_subst",
    Role::schedule,
    "Turns the assignments to a variable into rules, which its readers evaluate themselves.",
    convert,
    {{"lhs_name", &Arguments::name, Need::required},
     {"extra_arguments", &Arguments::extra_arguments},
     {"within", &Arguments::within},
     {"force_retain_argument", &Arguments::force_retain_argument}}};

}  // namespace

Kernel assignment_to_subst(const Kernel& kernel, Symbol lhs_name,
                           const AssignmentToSubstOptions& options) {
  return definition(kernel, {options, lhs_name});
}

}  // namespace treadle
