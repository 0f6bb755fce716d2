#include <algorithm>
#include <unordered_set>

#include "lower/loop_tree.hpp"
#include "lower/offsets.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::lowering {
namespace {

using namespace lowered;

/// The variables that a launch names, in order of first use.
struct Uses {
  Symbols names;
  std::unordered_set<Symbol> named;
  std::unordered_set<Symbol> written;
  bool can_fault = false;

  explicit Uses(const Block& body) {
    visit(body, [&](const Node& node) {
      can_fault = can_fault || std::holds_alternative<Fault>(node);
      if (const auto* assign = std::get_if<Assign>(&node)) {
        written.insert(base_access(assign->target)->name);
      }
      for_each_expression(node, [&](const Expr& expr) { add(expr); });
    });
  }

  void add(const Expr& expr) {
    can_fault = can_fault || expr.is(Op::checked);
    if (is_access(expr) && named.insert(expr->name).second) {
      names.push_back(expr->name);
    }
    for (const Expr& operand : expr->operands) {
      add(operand);
    }
  }
};

class ProgramBuilder {
 public:
  explicit ProgramBuilder(Plan& plan)
      : plan_(plan),
        kernel_(plan.kernel()),
        program_{.kernel = kernel_, .target = plan.target},
        expressions_(plan, program_),
        tree_(plan, expressions_, [this](const Grid& grid) { return add_launch(grid); }) {}

  Program run() {
    choose_offset_type(plan_, program_);
    for (const Expr& assumption : kernel_.settings().assumptions) {
      program_.requirements.push_back(
          {assumption, fmt::format("the assumption {} does not hold", assumption), true});
    }
    for (const Variable* variable : kernel_.variables()) {
      const auto home = plan_.homes.find(variable->name);
      if (home != plan_.homes.end() && home->second.space == AddressSpace::global &&
          !home->second.is_table && home->second.stored_in.empty()) {
        program_.temporaries.push_back(storage_of(plan_, expressions_, variable->name));
      }
    }
    program_.host = tree_.body_of(plan_.scopes.front());
    if (program_.launches.empty() && plan_.options.exported) {
      Launch idle{.name = kernel_.name(), .groups = {one(), one(), one()}, .work = one()};
      add_parameters(idle, {});
      program_.launches.push_back(std::move(idle));
    }
    std::ranges::move(plan_.requirements, std::back_inserter(program_.requirements));
    return std::move(program_);
  }

 private:
  [[nodiscard]] Expr one() const { return integer(1, program_.offset_type); }

  /// Gives each axis a dimension of the grid. Those past the last dimension share it.
  Block bind_axes(const Grid& grid, Launch& launch, bool of_groups) {
    std::vector<const HardwareAxis*> axes;
    for (const HardwareAxis& axis : grid.axes) {
      if (axis.is_group == of_groups) {
        axes.push_back(&axis);
      }
    }
    const std::size_t last = of_groups && plan_.options.flat_grid ? 0 : 2;
    const DType type = program_.offset_type;
    std::array<Expr, 3> counts{1, 1, 1};
    Block bindings;
    for (std::size_t k = 0; k < axes.size(); ++k) {
      const HardwareAxis& axis = *axes[k];
      const std::size_t dimension = std::min(k, last);
      Expr id(ExprNode{.op = of_groups ? Op::group_id : Op::local_id,
                       .type = type,
                       .integer = static_cast<std::int64_t>(dimension)});
      if (k > last) {
        id = binary(Op::quotient, id, expressions_.index(counts.at(last)));
      }
      if (k >= last && k + 1 < axes.size()) {
        id = binary(Op::remainder, id, expressions_.index(axis.count));
      }
      // Two negative counts must not make a positive one.
      counts.at(dimension) =
          simplify_index(counts.at(dimension) * (k > last ? maximum(axis.count, 0) : axis.count));
      ids_[axis.id->name] = id;
      for (const auto& [iname, first] : axis.loops) {
        bindings.emplace_back(
            Declare{{.name = iname, .type = type},
                    as_integer(first) == 0 ? id : id + expressions_.index(first)});
      }
    }
    for (std::size_t k = 0; k < counts.size(); ++k) {
      if (of_groups) {
        launch.groups.at(k) = expressions_.index(counts.at(k));
      } else {
        launch.group_size.at(k) = counts.at(k)->integer;
      }
    }
    return bindings;
  }

  /// The launch's scope, once for the bulk of each peeled loop of groups and once for the rest.
  Block with_slabs(const Grid& grid) {
    Exprs in_bulk;
    for (const HardwareAxis& axis : grid.axes) {
      for (const auto& [iname, first] : axis.loops) {
        const Loop& loop = kernel_.loop(iname);
        if (axis.is_group && loop.leading_slabs > 0) {
          in_bulk.push_back(variable(iname) >= simplify_index(first + loop.leading_slabs));
        }
        if (axis.is_group && loop.trailing_slabs > 0) {
          in_bulk.push_back(variable(iname) <
                            simplify_index(first + axis.count - loop.trailing_slabs));
        }
      }
    }
    Block whole = tree_.body_of(plan_.scopes[grid.scope]);
    if (in_bulk.empty()) {
      return whole;
    }
    const Expr condition = expressions_.index(all_of(in_bulk));
    const ExpressionLowerer::Region region(expressions_);
    expressions_.assume(all_of(in_bulk));
    return {If{condition, tree_.body_of(plan_.scopes[grid.scope]), std::move(whole)}};
  }

  /// Conditions between loops of groups, outside which a group has nothing to do, as in the empty
  /// half of a triangle.
  [[nodiscard]] Exprs busy_groups(const Grid& grid) const {
    const auto ties_groups = [&](const Expr& condition) {
      return is_static(kernel_, condition) &&
             std::ranges::count_if(free_names(condition), [&](Symbol name) {
               const Loop* loop = kernel_.find_loop(name);
               return loop != nullptr && loop->tag.kind == TagKind::group;
             }) > 1;
    };
    const Scope& scope = plan_.scopes[grid.scope];
    std::optional<Exprs> common;
    for (std::size_t order = scope.first; order < scope.last; ++order) {
      const Position& position = plan_.positions[plan_.ordered[order]];
      const Nest& nest = *position.nest;
      if (plan_.statement(plan_.ordered[order]).kind != StatementKind::assign) {
        continue;
      }
      if (!common && std::ranges::any_of(nest.constraints, ties_groups)) {
        Symbols others = nest.inames;
        std::erase_if(others, [&](Symbol i) { return kernel_.loop(i).tag.kind == TagKind::group; });
        common = project_out(nest.constraints, others);
      }
      if (!common) {
        return {};
      }
      std::erase_if(*common, [&](const Expr& condition) {
        return !ties_groups(condition) || !implies(nest.constraints, condition);
      });
    }
    return common.value_or(Exprs{});
  }

  Block add_launch(const Grid& grid) {
    Launch launch;
    const std::size_t number = program_.launches.size();
    launch.name = number == 0 ? kernel_.name() : fmt::format("{}_{}", kernel_.name(), number - 1);
    launch.body = bind_axes(grid, launch, true);
    std::ranges::move(bind_axes(grid, launch, false), std::back_inserter(launch.body));
    launch.work = expressions_.index(work_of(grid));

    const ExpressionLowerer::Region region(expressions_);
    const bool has_guard_on_an_id = assume_ids(grid);
    Block body = with_slabs(grid);
    if (body.empty()) {
      return {};
    }
    Exprs busy = busy_groups(grid);
    std::erase_if(busy, [&](const Expr& condition) { return expressions_.implies(condition); });
    if (!busy.empty()) {
      body = {If{expressions_.index(all_of(busy)), std::move(body), {}}};
    }
    if (has_guard_on_an_id) {
      map_expressions(body, [&](const Expr& expr) { return substitute(expr, ids_); });
    }
    std::ranges::move(body, std::back_inserter(launch.body));
    add_parameters(launch, host_loops(grid));
    program_.launches.push_back(std::move(launch));
    return {Start{number}};
  }

  /// Returns whether any statement is guarded by an id.
  bool assume_ids(const Grid& grid) {
    const Scope& scope = plan_.scopes[grid.scope];
    bool any_is_guarded = false;
    for (std::size_t k = 0; k < grid.axes.size(); ++k) {
      const HardwareAxis& axis = grid.axes[k];
      bool is_guarded = false;
      for (std::size_t order = scope.first; order < scope.last && !is_guarded; ++order) {
        const Position& position = plan_.positions[plan_.ordered[order]];
        is_guarded = k < position.on_axis.size() &&
                     (position.on_axis[k].empty() || !position.first_only.empty());
      }
      for (const auto& [iname, first] : axis.loops) {
        expressions_.assume(variable(iname) >= first && variable(iname) < first + axis.count);
        if (is_guarded && as_integer(axis.count) == 1) {
          expressions_.assume(equal(axis.id, 0));
        }
      }
      any_is_guarded = any_is_guarded || is_guarded;
    }
    return any_is_guarded;
  }

  [[nodiscard]] Symbols host_loops(const Grid& grid) const {
    Symbols inames;
    for (const Level& level : plan_.positions[plan_.ordered[plan_.scopes[grid.scope].first]].path) {
      if (const Scope& scope = plan_.scopes[level.scope]; !scope.grid && !scope.iname.empty()) {
        inames.push_back(scope.iname);
      }
    }
    return inames;
  }

  Expr work_of(const Grid& grid) {
    constexpr std::int64_t usual_length = 16;  // Of a loop with bounds from data.
    constexpr std::int64_t ample = 1 << 30;    // Keeps the product within 64 bits.
    const Scope& scope = plan_.scopes[grid.scope];
    const Symbols on_host = host_loops(grid);
    std::vector<std::pair<const Nest*, std::int64_t>> operations;
    for (std::size_t order = scope.first; order < scope.last; ++order) {
      const Nest* nest = plan_.positions[plan_.ordered[order]].nest;
      if (operations.empty() || operations.back().first != nest) {
        operations.emplace_back(nest, 0);
      }
      visit(plan_.statement(plan_.ordered[order]).value, [&](const Expr& node) {
        operations.back().second += node.is(Op::call)                           ? 10
                                    : is_access(node) && !node.is(Op::variable) ? 2
                                    : node.is(Op::variable)                     ? 0
                                                                                : 1;
      });
    }
    Linear total;
    for (const auto& [nest, count] : operations) {
      Expr work = count + 1;
      for (const Symbol iname : nest->inames) {
        if (kernel_.loop(iname).tag.kind != TagKind::group && !contains(on_host, iname)) {
          const Expr length = length_of(iname).value_or(usual_length);
          work = simplify_index(minimum(work * minimum(length, ample), ample));
        }
      }
      total.add(linear_of(work));
      total.terms.resize(std::min<std::size_t>(total.terms.size(), usual_length));
    }
    total.constant = std::min(total.constant, ample);
    return to_expr(total);
  }

  std::optional<Expr> length_of(Symbol iname) {
    if (!plan_.survey.nest({iname}).bounding_scalars.empty()) {
      return std::nullopt;
    }
    const LoopExtent& extent = plan_.survey.extent(iname);
    const Expr length =
        extent.most ? Expr(*extent.most) : maximum(extent.last - extent.first + 1, 0);
    return is_static(kernel_, length) ? std::optional(length) : std::nullopt;
  }

  static Parameter parameter_for(const Variable& variable, bool is_written) {
    using Kind = Parameter::Kind;
    const bool is_image = variable.kind == VariableKind::image;
    return {.name = variable.name,
            .kind = variable.kind == VariableKind::value ? Kind::value
                    : is_image                           ? Kind::image
                                                         : Kind::array,
            .type = variable.dtype,
            .is_written = is_written,
            .is_constant = variable.kind == VariableKind::constant_array,
            .image_rank = is_image ? static_cast<int>(variable.axes.size()) : 0,
            .alignment = variable.alignment};
  }

  void add_parameters(Launch& launch, const Symbols& on_host) {
    Uses uses(launch.body);
    // On `cpu`, the function finds a group's place in the grid from its number.
    for (const Expr& count : launch.groups) {
      uses.add(count);
    }
    const bool is_exported = plan_.options.exported;
    for (const Variable* argument :
         is_exported ? kernel_.arguments() : std::vector<const Variable*>{}) {
      launch.parameters.push_back(parameter_for(*argument, kernel_.is_written(argument->name)));
    }
    for (const Symbol name : uses.names) {
      const Variable* variable = kernel_.find_variable(name);
      const auto home = plan_.homes.find(name);
      if (variable == nullptr) {
        const bool is_extent = name.str().find(".extent") != std::string::npos;
        if (is_extent && is_exported) {
          throw Error(ErrorCode::shape,
                      fmt::format("kernel '{}': exported source needs the strides of '{}'",
                                  kernel_.name(), name.str().substr(0, name.str().find('.'))),
                      "give the array a shape or strides");
        }
        if (is_extent || contains(on_host, name)) {
          launch.parameters.push_back({.name = name, .type = program_.offset_type});
        }
      } else if (home == plan_.homes.end()
                     ? !is_exported
                     : home->second.space == AddressSpace::global && !home->second.is_table) {
        launch.parameters.push_back(parameter_for(*variable, uses.written.contains(name)));
      } else if (home != plan_.homes.end() && home->second.space != AddressSpace::private_) {
        launch.storage.push_back(storage_of(plan_, expressions_, name));
      }
    }
    if (uses.can_fault) {
      launch.parameters.push_back(
          {.name = "faults.", .kind = Parameter::Kind::faults, .type = int32, .is_written = true});
    }
    check_local_memory(launch);
  }

  void check_local_memory(const Launch& launch) const {
    std::int64_t bytes = 0;
    Symbols arrays;
    for (const Storage& storage : launch.storage) {
      if (storage.space == AddressSpace::local) {
        bytes += storage.size->integer * storage.type.bytes();
        arrays.push_back(storage.name);
      }
    }
    if (bytes > plan_.target.local_memory_bytes && !plan_.options.exported) {
      throw Error(
          ErrorCode::limit,
          fmt::format("kernel '{}': '{}' take {} bytes of local memory, but the device has {}",
                      kernel_.name(), join(arrays, "', '"), bytes, plan_.target.local_memory_bytes),
          "prefetch smaller tiles");
    }
  }

  Plan& plan_;
  const Kernel& kernel_;
  Program program_;
  ExpressionLowerer expressions_;
  TreeBuilder tree_;
  Substitution ids_;
};

}  // namespace

Program build_program(Plan& plan) { return ProgramBuilder(plan).run(); }

}  // namespace treadle::lowering
