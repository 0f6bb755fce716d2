#include <algorithm>

#include "support/overloaded.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/counts.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/transform/callees.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

template <class Key>
void add(CountMap<Key>& counts, Key key, const Count& count) {
  const auto known = std::ranges::find(counts, key, [](const auto& entry) { return entry.first; });
  if (known == counts.end()) {
    counts.emplace_back(std::move(key), count);
  } else {
    known->second += count;
  }
}

Kernel prepared(const Kernel& kernel) {
  return assign_automatic_axes(infer_types(inline_callees(expand_subst(kernel))));
}

/// How often the parts of one statement run.
class Runs {
 public:
  Runs(const Kernel& kernel, const Statement& statement, const CountOptions& options)
      : kernel_(kernel), statement_(statement), subgroup_size_(options.subgroup_size) {}

  [[nodiscard]] CountGranularity coarsest() const {
    return subgroup_size_ > 0 ? CountGranularity::subgroup : CountGranularity::workitem;
  }

  const Count& within(const Symbols& inames, CountGranularity granularity) {
    const auto [entry, is_new] = known_.try_emplace({inames, granularity});
    if (is_new) {
      entry->second = count(inames, granularity);
    }
    return entry->second;
  }

 private:
  [[nodiscard]] Count count(Symbols inames, CountGranularity granularity) const {
    std::int64_t items = 1;
    Symbols local;
    for (const Symbol iname : granularity == CountGranularity::subgroup ? inames : Symbols{}) {
      if (kernel_.loop(iname).tag.kind == TagKind::local) {
        items *= extent_of(kernel_, iname).most.value_or(1);
        local.push_back(iname);
      }
    }
    std::erase_if(inames, [&](Symbol iname) { return contains(local, iname); });
    Exprs constraints = iteration_constraints(kernel_, inames);
    std::ranges::copy_if(
        statement_.predicates, std::back_inserter(constraints),
        [&](const Expr& e) { return is_static(kernel_, e) && !mentions_any(e, local); });
    return Count(inames, constraints) * ceil_div(items, std::max<std::int64_t>(subgroup_size_, 1));
  }

  const Kernel& kernel_;
  const Statement& statement_;
  std::int64_t subgroup_size_;
  std::map<std::pair<Symbols, CountGranularity>, Count> known_;
};

/// Empty for a node that is not counted.
std::string operation_name(const Expr& node) {
  switch (node->op) {
    case Op::add:
    case Op::subtract:
      return "add";
    case Op::multiply:
      return "mul";
    case Op::divide:
    case Op::floor_divide:
    case Op::modulo:
      return "div";
    case Op::power:
      return "pow";
    case Op::minimum:
    case Op::maximum:
      return "maxmin";
    case Op::shift_left:
    case Op::shift_right:
      return "shift";
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::bit_not:
      return "bw";
    case Op::call:
      return "func:" + node->name.str();
    case Op::reduce: {
      const std::string& name = node->name.str();
      if (name.find("sum") != std::string::npos || name.find("product") != std::string::npos) {
        return name.find("sum") != std::string::npos ? "add" : "mul";
      }
      return name == "any" || name == "all" ? "" : "maxmin";
    }
    default:
      return {};
  }
}

AddressSpace space_of(const Kernel& kernel, const Variable& variable) {
  if (variable.is_argument()) {
    return variable.kind == VariableKind::value ? AddressSpace::private_ : AddressSpace::global;
  }
  if (variable.address_space != AddressSpace::automatic) {
    return variable.address_space;
  }
  return is_spread_over_group(kernel, variable.name) ? AddressSpace::local : AddressSpace::private_;
}

MemAccess describe(const Kernel& kernel, const Access& access, CountGranularity coarsest) {
  const Variable& array = kernel.variable(access.name());
  MemAccess key{.mtype = space_of(kernel, array),
                .dtype = array.dtype,
                .is_store = access.is_write,
                .variable = array.name,
                .variable_tag = access.expr->tag};
  const Exprs strides = access.expr.is(Op::flat) ? Exprs{1} : strides_of(array);
  for (const Symbol iname : access.inames) {
    const Tag tag = kernel.loop(iname).tag;
    if (!tag.is_hardware() || !mentions(access.expr, iname)) {
      continue;
    }
    Expr stride = 0;
    for (std::size_t k = 0; k < strides.size(); ++k) {
      const Expr& index = access.expr.operand(k);
      const Expr step = simplify_index(substitute(index, iname, variable(iname) + 1) - index);
      stride = strides[k].null() ? stride : stride + step * strides[k];
    }
    (tag.kind == TagKind::group ? key.gid_strides : key.lid_strides)[tag.axis] =
        simplify_index(stride);
  }
  if (key.mtype == AddressSpace::local || !key.lid_strides.contains(0) ||
      key.lid_strides[0] == Expr(0)) {
    key.count_granularity = coarsest;
  }
  return key;
}

/// A bound of a lowered loop as plain integer arithmetic, for the first work item of all.
Expr plain(const Expr& bound, const Substitution& declared) {
  return rewrite(bound, [&](const Expr& node) -> Expr {
    switch (node->op) {
      case Op::group_id:
      case Op::local_id:
        return 0;
      case Op::integer:
        return node->integer;
      case Op::variable:
        return declared.contains(node->name) ? declared.at(node->name) : variable(node->name);
      case Op::cast:
        return node.operand(0);
      case Op::quotient:
        return floor_divide(node.operand(0), node.operand(1));
      case Op::remainder:
        return node.operand(0) % node.operand(1);
      default:
        return with_type(node, {});
    }
  });
}

class BarrierCounter {
 public:
  explicit BarrierCounter(const lowered::Program& program) : program_(program) {}

  CountMap<std::string> run() {
    walk(program_.host, {});
    CountMap<std::string> counts{{"kernel_launch", launches_}};
    if (program_.launches.size() > 1) {
      // One stands between each launch and the next.
      add(counts, std::string("barrier_global"), launches_);
      add(counts, std::string("barrier_global"), Count({}, {}) * -1);
    }
    if (barriers_) {
      counts.emplace_back("barrier_local", *barriers_);
    }
    return counts;
  }

 private:
  struct Nest {
    Symbols inames;
    Exprs constraints;
    Substitution declared;
  };

  void walk(const lowered::Block& block, Nest nest) {
    const auto under = [&](const Expr& condition) {
      Nest inner = nest;
      inner.constraints.push_back(plain(condition, nest.declared));
      return inner;
    };
    const Overloaded visitor{
        [&](const lowered::Declare& node) {
          if (!node.value.null() && node.storage.type.is_integer() &&
              is_quasi_affine(plain(node.value, nest.declared))) {
            nest.declared[node.storage.name] = plain(node.value, nest.declared);
          }
        },
        [&](const lowered::For& node) {
          const Expr iname = variable(node.iname);
          nest.declared.erase(node.iname);
          Nest inner = under(node.begin <= iname && iname < node.end);
          inner.inames.push_back(node.iname);
          walk(node.body, std::move(inner));
        },
        [&](const lowered::If& node) {
          walk(node.then_body, under(node.condition));
          walk(node.else_body, under(!node.condition));
        },
        [&](const lowered::Barrier&) {
          barriers_ = barriers_.value_or(Count()) += Count(nest.inames, nest.constraints);
        },
        [&](const lowered::Start& node) {
          launches_ += Count(nest.inames, nest.constraints);
          walk(program_.launches[node.index].body, nest);
        },
        [](const auto&) {}};
    for (const lowered::Node& node : block) {
      std::visit(visitor, node.kind());
    }
  }

  const lowered::Program& program_;
  Count launches_;
  std::optional<Count> barriers_;
};

}  // namespace

CountMap<Operation> get_op_map(const Kernel& given, const CountOptions& options) {
  const Kernel kernel = prepared(given);
  const Selection selection(kernel, options.within);
  CountMap<Operation> counts;
  for (const Statement* statement : kernel.statements()) {
    Runs runs(kernel, *statement, options);
    const std::function<void(const Expr&, Symbols)> walk = [&](const Expr& node, Symbols inames) {
      append(inames, node->inames);
      if (std::string name = operation_name(node); !name.empty()) {
        const DType type = node->type.known() ? node->type : kernel.settings().index_dtype;
        add(counts, {type, std::move(name), runs.coarsest()}, runs.within(inames, runs.coarsest()));
      }
      for (const Expr& operand :
           options.count_within_subscripts || !is_access(node) ? node->operands : Exprs{}) {
        walk(operand, inames);
      }
    };
    if (statement->kind == StatementKind::assign && selection.has(*statement)) {
      walk(with_types(kernel, statement->value), statement->within);
      for (const Expr& target : statement->targets) {
        walk(target, statement->within);
      }
    }
  }
  return counts;
}

CountMap<MemAccess> get_mem_access_map(const Kernel& given, const CountOptions& options) {
  const Kernel kernel = prepared(given);
  const Selection selection(kernel, options.within);
  CountMap<MemAccess> counts;
  for (const Statement* statement : kernel.statements()) {
    Runs runs(kernel, *statement, options);
    if (statement->kind != StatementKind::assign || !selection.has(*statement)) {
      continue;
    }
    for (const Access& access : accesses_of(kernel, *statement)) {
      const MemAccess key = describe(kernel, access, runs.coarsest());
      if (key.mtype != AddressSpace::private_) {
        add(counts, key, runs.within(access.inames, key.count_granularity));
      }
    }
  }
  return counts;
}

CountMap<std::string> get_synchronization_map(const Kernel& kernel) {
  const lowered::Program program = lower(kernel, named_target("opencl"), {.exported = true});
  return BarrierCounter(program).run();
}

}  // namespace treadle
