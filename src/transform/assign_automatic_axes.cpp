#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "support/format.hpp"
#include "transform/placement.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

constexpr double usual_size = 1000;
/// How much more a round costs when neighbouring work items touch distant elements.
constexpr double scatter_cost = 4;

/// The work items along each local axis of a launch.
using GroupSize = std::map<int, std::int64_t>;

struct LocalAxis {
  int number;
  std::int64_t size;
};

struct Candidate {
  Symbol iname;
  std::optional<std::int64_t> length;
  double stride;

  [[nodiscard]] double usual_length() const {
    return length ? static_cast<double>(*length) : usual_size;
  }
};

double usual_value(const Kernel& kernel, const Expr& size) {
  const auto value_of = [&](Symbol name) -> std::int64_t {
    const Variable* argument = kernel.find_variable(name);
    const bool is_given = argument != nullptr && argument->approximately > 0;
    return is_given ? argument->approximately : static_cast<std::int64_t>(usual_size);
  };
  return size.null() ? usual_size : static_cast<double>(evaluate(size, value_of));
}

double stride_in(const Kernel& kernel, const Expr& access, Symbol iname) {
  const Variable& array = kernel.variable(access->name);
  const Exprs strides = strides_of(array);
  double stride = 0;
  for (std::size_t k = 0; k < strides.size() && k < access->operands.size(); ++k) {
    if (mentions(access.operand(k), iname)) {
      const std::int64_t step = std::abs(linear_of(access.operand(k)).coefficient(iname));
      const bool is_apart = array.axes[k].kind == Axis::Kind::separate;
      stride += static_cast<double>(std::max<std::int64_t>(step, 1)) *
                std::abs(usual_value(kernel, is_apart ? Expr() : strides[k]));
    }
  }
  return stride;
}

/// The smallest stride along `iname` in global memory, or else in any.
double stride_of(const Kernel& kernel, const std::vector<const Statement*>& users, Symbol iname) {
  std::pair best{true, HUGE_VAL};
  const auto look = [&](const Expr& expr) {
    visit(expr, [&](const Expr& node) {
      if (node.is(Op::subscript) && mentions(node, iname)) {
        const Variable& array = kernel.variable(node->name);
        const bool is_near = !array.is_argument() && array.address_space != AddressSpace::global;
        best = std::min(best, {is_near, stride_in(kernel, node, iname)});
      }
    });
  };
  for (const Statement* user : users) {
    for_each_expression(*user, look);
  }
  return best.second;
}

/// Whether the work items can share out a statement's work, and all see the result.
bool is_shareable(const Kernel& kernel, const Statement& statement, const Symbols& inames) {
  return std::ranges::all_of(statement.targets, [&](const Expr& target) {
    const Variable& array = kernel.variable(base_access(target)->name);
    if (!array.is_argument() && !mentions_any(target, inames)) {
      // An accumulator, of which each work item can have its own.
      return array.address_space == AddressSpace::private_ ||
             array.address_space == AddressSpace::automatic;
    }
    const auto owns_a_copy = [&](Symbol iname) {
      const Tag tag = kernel.loop(iname).tag;
      return (tag.kind == TagKind::local || tag.is_lane()) && !mentions(target, iname);
    };
    const bool is_fill = statement.derived && !array.is_argument();
    return !is_fill || (array.address_space != AddressSpace::private_ &&
                        std::ranges::none_of(statement.within, owns_a_copy));
  });
}

/// Which candidate goes on each axis, or none, and what that costs in rounds of the group.
struct Plan {
  std::vector<const Candidate*> on_axis;
  double cost = HUGE_VAL;
};

double cost_of(const Plan& plan, const std::vector<Candidate>& loops,
               const std::vector<LocalAxis>& axes) {
  double cost = plan.on_axis.front() == loops.data() ? 1 : scatter_cost;
  for (const Candidate& loop : loops) {
    const auto place = std::ranges::find(plan.on_axis, &loop);
    const std::int64_t share =
        place == plan.on_axis.end() ? 1 : axes[place - plan.on_axis.begin()].size;
    cost *= std::ceil(loop.usual_length() / static_cast<double>(share));
  }
  return cost;
}

Plan best_plan(const std::vector<Candidate>& loops, const std::vector<LocalAxis>& axes,
               Plan begun = {}) {
  if (begun.on_axis.size() == axes.size()) {
    begun.cost = cost_of(begun, loops, axes);
    return begun;
  }
  Plan best;
  for (std::size_t k = 0; k <= loops.size(); ++k) {
    const Candidate* next = k < loops.size() ? &loops[k] : nullptr;
    if (next == nullptr || std::ranges::find(begun.on_axis, next) == begun.on_axis.end()) {
      Plan extended = begun;
      extended.on_axis.push_back(next);
      extended = best_plan(loops, axes, std::move(extended));
      best = extended.cost < best.cost || best.on_axis.empty() ? extended : best;
    }
  }
  return best;
}

/// Spreads a loop over `axes`, the first varying fastest. What is left over stays sequential.
Kernel spread(Kernel kernel, Symbol iname, std::optional<std::int64_t> length,
              const std::vector<LocalAxis>& axes) {
  for (const LocalAxis& axis : axes) {
    const std::string tag = fmt::format("l.{}", axis.number);
    if (length && *length <= axis.size) {
      return tag_inames(kernel, {{iname.str(), tag}});
    }
    kernel = split_iname(kernel, iname, axis.size, {.inner_tag = tag});
    iname = kernel.parts_of(iname).front();
    length = extent_of(kernel, iname).most;
  }
  return kernel;
}

/// Runs a fill's loops over their whole box, with the rest of their constraints as a condition.
/// The rounds then have a constant count, so they unroll and their loads overlap.
Kernel over_whole_box(const Kernel& kernel, const Symbols& inames) {
  const Domain& domain = kernel.domain_of(inames.front());
  const std::vector<const Statement*> users = kernel.users_of(inames.front());
  Domain box{domain.inames};
  for (const Symbol iname : inames) {
    const LoopExtent extent = extent_of(kernel, iname);
    if (users.size() != 1 || !users[0]->derived || !extent.most || !extent.first.is(Op::integer) ||
        !std::ranges::is_permutation(domain.inames, inames)) {
      return kernel;
    }
    append(box.constraints, {extent.first <= variable(iname),
                             variable(iname) < extent.first->integer + *extent.most});
  }
  Statement fill = *users[0];
  Exprs conditions = without_implied(domain.constraints, box.constraints);
  for (const Symbol name : free_names(all_of(conditions))) {
    if (kernel.find_loop(name) != nullptr ? !contains(fill.within, name)
                                          : kernel.is_written(name)) {
      return kernel;
    }
  }
  fill.predicates.insert(fill.predicates.begin(), conditions.begin(), conditions.end());
  KernelEditor editor(kernel);
  editor.replace_domain(inames.front(), std::move(box));
  editor.set(std::move(fill));
  return editor.finish();
}

class Assigner {
 public:
  Assigner(Kernel kernel, const Target& target) : kernel_(std::move(kernel)), target_(target) {}

  Kernel run(const Symbols& automatic, const Symbols& unbounded) {
    launches_ = launch_numbers(kernel_);
    for (const Loop* loop : kernel_.loops()) {
      if (loop->tag.kind == TagKind::local && !contains(unbounded, loop->name)) {
        for (const Statement* user : kernel_.users_of(loop->name)) {
          std::int64_t& size = sizes_[launches_[user->id]][loop->tag.axis];
          size = std::max(size, extent_of(kernel_, loop->name).most.value_or(1));
        }
      }
    }
    for (const Symbol iname : unbounded) {
      bound(iname);
    }
    for (const Symbol iname : automatic) {
      const Loop* loop = kernel_.find_loop(iname);
      if (loop != nullptr && loop->tag.kind == TagKind::local_auto) {
        assign(iname);
      }
    }
    return kernel_;
  }

 private:
  void bound(Symbol iname) {
    const int axis = kernel_.loop(iname).tag.axis;
    GroupSize& group = sizes_[launches_[kernel_.users_of(iname).front()->id]];
    const std::int64_t size = group.try_emplace(axis, axis == 0 ? 32 : 4).first->second;
    kernel_ = spread(untag_inames(kernel_, {iname}), iname, {},
                     {{axis, std::max<std::int64_t>(size, 1)}});
  }

  /// The axes of the launch that no statement in `iname` has.
  std::vector<LocalAxis> free_axes(const std::vector<const Statement*>& users,
                                   const Symbols& spread) {
    GroupSize group = sizes_[launches_[users.front()->id]];
    for (const Statement* user : users) {
      Symbols inames = user->within;
      append(inames, bound_inames(*user));
      for (const Symbol iname : inames) {
        if (const Tag tag = kernel_.loop(iname).tag; tag.kind == TagKind::local) {
          group.erase(tag.axis);
        }
      }
      if (!is_shareable(kernel_, *user, spread)) {
        return {};
      }
    }
    std::vector<LocalAxis> axes;
    for (const auto& [number, size] : group) {
      if (size > 1) {
        axes.push_back({number, size});
      }
    }
    return axes;
  }

  /// Assigns `first` and the automatic loops of the same statements.
  void assign(Symbol first) {
    const Kernel before = kernel_;
    const std::vector<const Statement*> users = before.users_of(first);
    if (users.empty() || !contains(users.front()->within, first)) {
      kernel_ = untag_inames(before, {first});
      return;
    }
    std::vector<Candidate> loops;
    Names inames;
    for (const Symbol iname : users.front()->within) {
      if (before.loop(iname).tag.kind == TagKind::local_auto && before.users_of(iname) == users) {
        inames.push_back(iname);
        loops.insert(loops.begin(),
                     {iname, extent_of(before, iname).most, stride_of(before, users, iname)});
      }
    }
    std::ranges::stable_sort(loops, {}, &Candidate::stride);
    const std::vector<LocalAxis> axes = free_axes(users, inames);
    kernel_ = untag_inames(before, inames);
    if (!axes.empty()) {
      kernel_ = target_.is_gpu ? over_whole_box(kernel_, inames) : kernel_;
      distribute(loops, axes);
    }
  }

  void distribute(const std::vector<Candidate>& loops, const std::vector<LocalAxis>& axes) {
    const Plan plan = best_plan(loops, axes);
    double rounds = 1;
    Names slowest_first;
    for (const Candidate& loop : loops) {
      rounds *= loop.length ? loop.usual_length() : HUGE_VAL;
      slowest_first.insert(slowest_first.begin(), loop.iname);
    }
    const bool is_small = rounds < 1e9;
    for (const LocalAxis& axis : axes) {
      rounds /= static_cast<double>(axis.size);
    }
    // A joined loop costs a division for each element, which only a GPU hides.
    if (is_small && std::ceil(rounds) < plan.cost && (target_.is_gpu || loops.size() == 1)) {
      if (loops.size() > 1) {
        const Symbol name = KernelEditor(kernel_).fresh_name("element");
        kernel_ = join_inames(kernel_, slowest_first, {.new_iname = name});
      }
      const Symbol joined = kernel_.parts_of(loops.front().iname).front();
      kernel_ = spread(kernel_, joined, extent_of(kernel_, joined).most, axes);
      return;
    }
    for (std::size_t k = 0; k < axes.size(); ++k) {
      if (const Candidate* loop = plan.on_axis[k]) {
        kernel_ = spread(kernel_, loop->iname, loop->length, {axes[k]});
      }
    }
  }

  Kernel kernel_;
  const Target& target_;
  std::unordered_map<Symbol, int> launches_;
  std::map<int, GroupSize> sizes_;
};

}  // namespace

Kernel assign_automatic_axes(const Kernel& kernel, const Target& target) {
  Symbols automatic;
  Symbols unbounded;
  for (const Loop* loop : kernel.loops()) {
    if (loop->tag.kind == TagKind::local_auto) {
      automatic.push_back(loop->name);
    } else if (loop->tag.kind == TagKind::local && !kernel.users_of(loop->name).empty() &&
               !extent_of(kernel, loop->name).most) {
      unbounded.push_back(loop->name);
    }
  }
  return automatic.empty() && unbounded.empty()
             ? kernel
             : Assigner(kernel, target).run(automatic, unbounded);
}

}  // namespace treadle
