#include "transform/stage.hpp"

#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/placement.hpp"
#include "transform/rule_uses.hpp"
#include "transform/stated_footprint.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// An axis of the temporary: a parameter of the rule, or else a swept loop.
struct StorageAxis {
  Symbol name;
  std::optional<std::size_t> parameter;
};

class Stager {
 public:
  Stager(const Kernel& kernel, StageRequest request)
      : kernel_(kernel),
        request_(std::move(request)),
        options_(request_.options),
        uses_(kernel, request_.used),
        editor_(kernel) {}

  Kernel run() {
    choose_uses();
    choose_axes();
    choose_generators();
    const Footprint footprint(kernel_, request_.used, projected(generators_), still_loops());
    Statement fill{.id = fill_id(), .value = value_over(footprint), .derived = true};
    const Expr bounds = substitute(all_of(bounds_), swept_values(footprint));
    const Expr value = expand_rules(kernel_, fill.value) && bounds;
    if (!request_.footprints.empty()) {
      keep_covered(footprint, value);
    }
    for (const Expr& read : changing_reads(kernel_, value)) {
      uses_.expect_no_other_copy(read->name);
    }
    Placement placement = place(footprint, value);
    const Exprs cover = footprint.cover(placement.loops, value);
    fill.within = std::move(placement.loops);
    fill.depends_on = std::move(placement.depends_on);
    fill.predicates = common_guards(footprint, fill.within);
    fill.line = uses_.chosen().front().statement->line;

    temporary_ = declare_temporary(footprint);
    fill.targets = {element_of(temporary_, footprint.stored_at(footprint.indices()))};
    const std::optional<Statement> barrier = barrier_after(fill);
    const std::vector<Loop> loops = fill_loops(footprint, fill.within);
    spread_over(kernel_, editor_, footprint, with_bounds(cover, footprint, loops), loops, fill);
    replace_uses(footprint, cover, fill.id, barrier ? barrier->id : fill.id);
    const Symbol first_user = uses_.chosen().front().statement->id;
    editor_.insert_before(first_user, fill);
    if (barrier) {
      editor_.insert_before(first_user, *barrier);
    }
    return shared_in_turn(without_unused_rules(editor_.finish(), uses_.carriers()), fill);
  }

 private:
  /// The rule's whole body, in which no parameter can be taken for a loop.
  [[nodiscard]] Expr open_body() const {
    Exprs hidden;
    for (const Symbol parameter : request_.rule.parameters) {
      hidden.push_back(variable("#" + parameter.str()));
    }
    return expand_rules(kernel_, instantiate(kernel_, request_.rule, hidden));
  }

  /// Whether every use passes the loop itself for a parameter.
  [[nodiscard]] bool is_passed(Symbol iname, std::size_t parameter) const {
    return std::ranges::all_of(uses_.chosen(), [&](const UseSite& use) {
      return use.indices[parameter] == variable(iname);
    });
  }

  void choose_axes() {
    const Symbols& parameters = request_.rule.parameters;
    const auto axis_named = [&](Symbol name) {
      const auto found = std::ranges::find(parameters, name);
      if (found != parameters.end()) {
        axes_.push_back({name, found - parameters.begin()});
        return;
      }
      for (const Symbol iname : present_loops(kernel_, {name})) {
        add_unique(request_.swept, iname);
        axes_.push_back({iname, {}});
      }
    };
    if (options_.storage_axes.empty()) {
      const Symbols named = free_names(open_body());
      for (const Symbol iname : request_.swept) {
        bool needs_axis = mentions(all_of(bounds_), iname);
        for (std::size_t k = 0; k < parameters.size(); ++k) {
          needs_axis = needs_axis && !is_passed(iname, k);
        }
        if (needs_axis || contains(named, iname)) {
          axes_.push_back({iname, {}});
        }
      }
    }
    std::ranges::for_each(options_.storage_axes.empty() ? parameters : options_.storage_axes,
                          axis_named);
  }

  void expect_uses() const {
    if (uses_.chosen().empty()) {
      refuse(kernel_, fmt::format("no use of '{}' is found", request_.used),
             "check the name, its tag, the footprint and 'within'");
    }
  }

  void choose_uses() {
    uses_.keep_matching(options_.within, request_.tag);
    const auto is_swept = [&](const UseSite& use) {
      return contains_any(use.loops, request_.swept);
    };
    // No box holds both `a[i]` and `a[from[i]]`, so the second stays as it is.
    const auto is_regular = [&](const UseSite& use) {
      return std::ranges::all_of(use.indices, [&](auto& e) { return is_static(kernel_, e); });
    };
    const auto prefer = [&](const auto& is_better) {
      if (request_.footprints.empty() && std::ranges::any_of(uses_.chosen(), is_better)) {
        uses_.keep_if(is_better);
      }
    };
    prefer(is_swept);
    if (request_.rule.body.is(Op::subscript)) {
      prefer(is_regular);
    }
    expect_uses();
    // A reduction in the rule runs over what the loops around each use allow.
    const Expr body = open_body();
    bounds_ = reduction_bounds(kernel_, body, uses_.chosen().front().loops);
    uses_.keep_if([&](const UseSite& use) {
      static_cast<void>(instantiate(kernel_, request_.rule, use.indices));
      return reduction_bounds(kernel_, body, use.loops) == bounds_;
    });
  }

  void choose_generators() {
    uses_.keep_if([&](const UseSite& use) {
      return std::ranges::all_of(axes_, [&](const StorageAxis& axis) {
        return axis.parameter || contains(use.loops, axis.name);
      });
    });
    expect_uses();
    generators_ =
        request_.footprints.empty()
            ? uses_.chosen()
            : stated_footprint(kernel_, request_.used, request_.footprints, uses_.chosen());
    for (UseSite& use : generators_) {
      for (const StorageAxis& axis : axes_) {
        add_all(use.loops, axis.parameter ? Symbols{} : Symbols{axis.name});
      }
    }
  }

  [[nodiscard]] Exprs coordinates(const Exprs& arguments) const {
    Exprs all;
    for (const StorageAxis& axis : axes_) {
      all.push_back(axis.parameter ? arguments[*axis.parameter] : variable(axis.name));
    }
    return all;
  }

  [[nodiscard]] std::vector<UseSite> projected(std::vector<UseSite> uses) const {
    for (UseSite& use : uses) {
      use.indices = coordinates(use.indices);
    }
    return uses;
  }

  [[nodiscard]] Symbols still_loops() const {
    Symbols loops = generators_.front().loops;
    std::erase_if(loops, [&](Symbol iname) {
      return contains(request_.swept, iname) ||
             !std::ranges::all_of(generators_,
                                  [&](const UseSite& use) { return contains(use.loops, iname); });
    });
    return loops;
  }

  [[nodiscard]] bool is_stored(std::size_t parameter) const {
    return std::ranges::find(axes_, parameter, &StorageAxis::parameter) != axes_.end();
  }

  /// The swept loops whose values a place in the temporary tells, in terms of the offsets.
  [[nodiscard]] Substitution swept_values(const Footprint& footprint) const {
    const Exprs indices = footprint.indices();
    Substitution values;
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      for (const Symbol iname : request_.swept) {
        const std::optional<std::size_t> parameter = axes_[k].parameter;
        if (parameter ? is_passed(iname, *parameter) : axes_[k].name == iname) {
          values.emplace(iname, indices[k]);
        }
      }
    }
    return values;
  }

  /// `cover`, and the bounds that the fill's new loops put on the rule's reductions.
  [[nodiscard]] Exprs with_bounds(Exprs cover, const Footprint& footprint,
                                  const std::vector<Loop>& loops) const {
    Symbols fresh;
    for (std::size_t k = 0; k < loops.size(); ++k) {
      if (!loops[k].name.empty() && kernel_.find_loop(loops[k].name) == nullptr) {
        fresh.push_back(Footprint::offset(k));
      }
    }
    for (const Expr& bound : bounds_) {
      if (mentions_any(bound, request_.swept)) {
        cover.push_back(simplify_condition(substitute(bound.operand(0), swept_values(footprint))));
        if (!mentions_any(cover.back(), fresh)) {
          refuse(kernel_,
                 fmt::format("the bound {} of a reduction in '{}' needs a new loop of the fill",
                             bound.operand(0), request_.used));
        }
      }
    }
    return cover;
  }

  /// The rule's value in terms of the footprint's offsets.
  [[nodiscard]] Expr value_over(const Footprint& footprint) const {
    const Exprs indices = footprint.indices();
    Exprs arguments = generators_.front().indices;
    for (const UseSite& use : uses_.chosen()) {
      for (std::size_t k = 0; k < arguments.size(); ++k) {
        if (!is_stored(k) && simplify_index(use.indices[k]) != simplify_index(arguments[k])) {
          refuse(kernel_, *use.statement,
                 fmt::format("the uses of '{}' differ in '{}', which is not a storage axis",
                             request_.used, request_.rule.parameters[k]));
        }
      }
    }
    const Substitution swept = swept_values(footprint);
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      if (const std::optional<std::size_t> parameter = axes_[k].parameter) {
        arguments[*parameter] = indices[k];
      }
    }
    const Expr body = instantiate(kernel_, request_.rule, arguments);
    Expr value = simplify_subscripts(
        substitute(expand_only(kernel_, body, rules_naming(kernel_, request_.swept)), swept));
    for (const Symbol name : free_names(value && substitute(all_of(bounds_), swept))) {
      if (contains(request_.swept, name)) {
        refuse(kernel_,
               fmt::format("'{}' varies with the swept loop '{}', which is not a storage axis",
                           request_.used, name));
      }
    }
    return value;
  }

  [[nodiscard]] Symbols loops_named(const Footprint& footprint, const Expr& value) const {
    Symbols names = free_names(value);
    add_all(names, free_names(all_of(footprint.indices())));
    std::erase_if(names, [&](Symbol name) { return kernel_.find_loop(name) == nullptr; });
    return names;
  }

  /// Leaves alone the uses outside a stated footprint.
  void keep_covered(const Footprint& footprint, const Expr& value) {
    const Symbols needed = loops_named(footprint, value);
    const Exprs cover = footprint.cover(needed, value);
    uses_.keep_if([&](const UseSite& use) {
      return contains_all(use.loops, needed) && footprint.holds_at(cover, projected({use}).front());
    });
    expect_uses();
  }

  [[nodiscard]] Placement place(const Footprint& footprint, const Expr& value) const {
    PlacementRequest request{
        .swept = request_.swept,
        .wanted = loops_named(footprint, value),
        .reads = free_names(value),
        .is_for_all_groups = options_.temporary_address_space == AddressSpace::global};
    const Symbols common = uses_.common_loops();
    for (const Symbol iname : request.wanted) {
      if (!contains(common, iname)) {
        refuse(kernel_,
               fmt::format("'{}' varies with loop '{}', which is not around all its uses",
                           request_.used, iname),
               "sweep that loop, or select the uses with 'within'");
      }
    }
    add_all(request.wanted, present_loops(kernel_, options_.precompute_outer_inames));
    add_all(request.reads, free_names(all_of(footprint.indices())));
    return place_ahead(kernel_, uses_, request);
  }

  /// The conditions on unchanging data under which every use lies, as far as they can be tested
  /// in `loops`. They may be what keeps a subscript in bounds.
  [[nodiscard]] Exprs common_guards(const Footprint& footprint, const Symbols& loops) const {
    const Exprs indices = footprint.indices();
    const auto guards_of = [&](const UseSite& use) {
      const auto in_fill = [&](const Expr& node) {
        const auto place = std::ranges::find(use.indices, node);
        const bool is_index = place != use.indices.end() && mentions_any(node, request_.swept);
        return is_index ? indices[place - use.indices.begin()] : node;
      };
      Exprs guards = use.guards;
      std::erase_if(guards, [&](const Expr& guard) {
        return is_static(kernel_, guard) && mentions_any(guard, request_.swept);
      });
      for (Expr& guard : guards) {
        guard = rewrite(guard, in_fill);
      }
      return guards;
    };
    const auto is_unknown = [&](Symbol name) {
      return kernel_.find_loop(name) == nullptr ? kernel_.is_written(name) : !contains(loops, name);
    };
    const std::vector<UseSite> uses = projected(uses_.chosen());
    Exprs guards = guards_of(uses.front());
    for (const UseSite& use : uses) {
      // Those after the first that goes may be safe to evaluate only under it.
      const Exprs own = guards_of(use);
      guards.erase(std::ranges::mismatch(guards, own).in1, guards.end());
    }
    guards.erase(std::ranges::find_if(guards,
                                      [&](const Expr& guard) {
                                        return std::ranges::any_of(free_names(guard), is_unknown);
                                      }),
                 guards.end());
    return guards;
  }

  Symbol fill_id() {
    const Symbol given = options_.compute_insn_id;
    if (kernel_.find_statement(given) != nullptr) {
      refuse(kernel_, fmt::format("there is a statement '{}' already", given));
    }
    return editor_.fresh_id((given.empty() ? request_.rule.name : given).str());
  }

  [[nodiscard]] Variable widened(Variable existing, const Variable& needed) const {
    const auto differ = [](auto a, auto b, auto none) { return a != none && b != none && a != b; };
    if (existing.is_argument() || existing.read_only ||
        existing.axes.size() != needed.axes.size() ||
        differ(existing.dtype, needed.dtype, DType{}) ||
        differ(existing.address_space, needed.address_space, AddressSpace::automatic)) {
      refuse(kernel_, fmt::format("'{}' exists, and is not a temporary of the type, address space "
                                  "and {} axes that '{}' needs",
                                  existing.name, needed.axes.size(), request_.used));
    }
    for (std::size_t k = 0; k < needed.axes.size(); ++k) {
      Expr& extent = existing.axes[k].extent;
      extent =
          simplify_under(maximum(extent, needed.axes[k].extent), kernel_.settings().assumptions);
    }
    if (existing.address_space == AddressSpace::automatic) {
      existing.address_space = needed.address_space;
    }
    return existing;
  }

  Symbol declare_temporary(const Footprint& footprint) {
    const Expr value =
        expand_rules(kernel_, instantiate(kernel_, request_.rule, uses_.chosen().front().indices));
    Variable temporary{.kind = VariableKind::temporary,
                       .dtype = options_.dtype,
                       .axes = axes_of(footprint.shape()),
                       .address_space = options_.temporary_address_space};
    if (!temporary.dtype.known() && is_weak(kernel_, value) && !type_of(kernel_, value).is_bool()) {
      temporary.dtype = type_of(kernel_, value);
      temporary.is_weak = true;
    }
    if (const Variable* existing = kernel_.find_variable(options_.temporary_name)) {
      temporary = widened(*existing, temporary);
    } else {
      temporary.name =
          new_name(kernel_, editor_, options_.temporary_name, request_.usual_temporary.str());
    }
    editor_.set(temporary);
    return temporary.name;
  }

  [[nodiscard]] Tag tag_for(Symbol axis, Symbol iname) const {
    for (const auto& [name, tag] : options_.storage_axis_to_tag) {
      if (name == axis.str() || name == iname.str()) {
        return resolve_tag(kernel_, tag);
      }
    }
    return resolve_tag(kernel_, options_.default_tag);
  }

  std::vector<Loop> fill_loops(const Footprint& footprint, Symbols nest) {
    std::vector<Loop> loops(axes_.size());
    Substitution offsets;
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      const StorageAxis& axis = axes_[k];
      const Symbol given =
          k < options_.precompute_inames.size() ? options_.precompute_inames[k] : Symbol();
      if (footprint.sides()[k].is_trivial()) {
        continue;
      }
      if (const Loop* existing = kernel_.find_loop(given)) {
        loops[k] = *existing;
        nest.push_back(given);
        offsets.emplace(given, variable(Footprint::offset(k)));
        continue;
      }
      const std::string usual =
          axis.parameter ? axis.name.str() : fmt::format("{}_{}", request_.rule.name, axis.name);
      const Symbol name = new_name(kernel_, editor_, given, usual);
      loops[k] = {.name = name, .tag = tag_for(axis.name, name), .cause = current_step()};
    }
    if (!offsets.empty()) {
      check_existing(footprint, nest, offsets);
    }
    return loops;
  }

  /// Refuses unless the loops that exist already reach every use.
  void check_existing(const Footprint& footprint, const Symbols& nest,
                      const Substitution& offsets) const {
    Exprs constraints = iteration_constraints(kernel_, nest);
    for (Expr& constraint : constraints) {
      constraint = substitute(constraint, offsets);
    }
    for (const UseSite& use : projected(uses_.chosen())) {
      const auto is_given = [&](Symbol iname) { return offsets.contains(iname); };
      if (std::ranges::any_of(use.loops, is_given) || !footprint.holds_at(constraints, use)) {
        refuse(kernel_, *use.statement,
               fmt::format("the loops {} cannot fill all that this statement needs of '{}'",
                           join(options_.precompute_inames), request_.used),
               "let precompute make loops of its own");
      }
    }
  }

  /// Groups that did not write a global temporary can read it only in a later launch.
  std::optional<Statement> barrier_after(const Statement& fill) {
    const auto runs_on_host = [&](Symbol iname) {
      const Tag tag = kernel_.loop(iname).tag;
      return !tag.is_hardware() && !tag.is_lane() &&
             contains(uses_.chosen().front().statement->within, iname);
    };
    if (options_.temporary_address_space != AddressSpace::global ||
        !std::ranges::all_of(fill.within, runs_on_host)) {
      return std::nullopt;
    }
    return Statement{.id = editor_.fresh_id(fill.id.str() + "_barrier"),
                     .kind = StatementKind::global_barrier,
                     .within = fill.within,
                     .depends_on = {fill.id},
                     .derived = true};
  }

  void replace_uses(const Footprint& footprint, const Exprs& cover, Symbol fill, Symbol ready) {
    Exprs layout = cover;
    append(layout, footprint.indices());
    append(layout, bounds_);
    Symbols introduced = free_names(all_of(footprint.indices()));
    for (const StorageAxis& axis : axes_) {
      add_all(introduced, axis.parameter ? Symbols{} : Symbols{axis.name});
    }
    std::unordered_map<Symbol, Exprs> moved;
    for (const UseSite& use : uses_.chosen()) {
      moved[use.statement->id].push_back(instantiate(kernel_, request_.rule, use.indices));
    }
    const auto stored = [&](const Expr& use) {
      return element_of(temporary_, footprint.stored_at(coordinates(use->operands)));
    };
    uses_.replace(editor_, stored, introduced, [&](Statement& user) {
      add_unique(user.depends_on, ready);
      Exprs& values = moved[user.id];
      append(values, layout);
      std::unordered_set<Expr> recorded;
      for (const Expr& value : values) {
        for (const Expr& access : changing_reads(kernel_, expand_rules(kernel_, value))) {
          if (recorded.insert(access).second) {
            user.moved.push_back({access, false, fill});
          }
        }
      }
    });
  }

  /// Whether two fills store the same values at the same places, whenever they run.
  [[nodiscard]] bool is_same_fill(const Statement& a, const Statement& b) const {
    Substitution renamed;
    for (std::size_t k = 0; a.derived && k < a.targets[0]->operands.size(); ++k) {
      renamed.emplace(a.targets[0].operand(k)->name, b.targets[0].operand(k));
    }
    const Expr value = expand_rules(kernel_, a.value);
    return a.derived && changing_reads(kernel_, value).empty() &&
           substitute(value, renamed) == expand_rules(kernel_, b.value);
  }

  /// Orders the new values after those that the temporary held before.
  [[nodiscard]] Kernel shared_in_turn(const Kernel& result, const Statement& fill) const {
    const auto is_same = [&](const Statement* writer) { return is_same_fill(*writer, fill); };
    if (std::ranges::all_of(kernel_.writers_of(temporary_), is_same)) {
      return result;
    }
    Symbols later = ids_of(uses_.statements());
    later.push_back(fill.id);
    return take_turns(result, temporary_, ids_of(users_through_rules(kernel_, {temporary_})),
                      later);
  }

  const Kernel& kernel_;
  StageRequest request_;
  const PrecomputeOptions& options_;
  Uses uses_;
  KernelEditor editor_;
  Exprs bounds_;  ///< Of the rule's reductions.
  std::vector<StorageAxis> axes_;
  std::vector<UseSite> generators_;
  Symbol temporary_;
};

}  // namespace

Kernel stage(const Kernel& kernel, StageRequest request) {
  return Stager(kernel, std::move(request)).run();
}

}  // namespace treadle
