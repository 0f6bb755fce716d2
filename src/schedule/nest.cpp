#include "schedule/nest.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <unordered_map>

#include "transform/editing.hpp"
#include "transform/reduction/scan.hpp"
#include "treadle/analysis/accesses.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::schedule {
namespace {

constexpr double function_cost = 12;
constexpr double division_cost = 4;
constexpr double paired_cost = 8;
/// Temporaries up to this size stay in the nearest cache or in registers.
constexpr std::int64_t scratch_bytes = 16 << 10;

/// How a subscript grows with a loop in the middle of its range. Wrapping and clamping at the
/// edges do not count.
std::int64_t slope(const Expr& index, Symbol iname) {
  if (!mentions(index, iname)) {
    return 0;
  }
  const auto of = [&](std::size_t k) { return slope(index.operand(k), iname); };
  if (index.is(Op::variable)) {
    return 1;
  }
  if (any_node(index,
               [&](const Expr& part) { return part.is(Op::subscript) && mentions(part, iname); })) {
    return irregular;
  }
  if (index.is(Op::modulo) || index.is(Op::cast)) {
    return of(0);
  }
  if (index.is(Op::minimum) || index.is(Op::maximum) || index.is(Op::select) ||
      (index.is(Op::call) && (index->name == Symbol("min") || index->name == Symbol("max")))) {
    const std::size_t last = index->operands.size() - 1;
    return of(last) != 0 ? of(last) : of(last - 1);
  }
  if (!index.is(Op::add) && !index.is(Op::subtract) && !index.is(Op::multiply) &&
      !index.is(Op::negate)) {
    return irregular;
  }
  std::int64_t total = 0;
  for (const Linear::Term& term : linear_of(index).terms) {
    // A product with a size is as long as a row.
    constexpr std::int64_t row = 1024;
    const std::int64_t inner = !mentions(term.atom, iname)  ? 0
                               : term.atom.is(Op::multiply) ? row
                                                            : slope(term.atom, iname);
    if (inner == irregular) {
      return irregular;
    }
    total += inner * term.coefficient;
  }
  return total;
}

class Builder {
 public:
  Builder(const Problem& problem, Nest& nest)
      : problem_(problem), kernel_(problem.typed), nest_(nest) {}

  void run() {
    for (const Statement* statement : nest_.statements) {
      add(*statement);
    }
    for (NestLoop& loop : nest_.loops) {
      classify(loop);
    }
  }

 private:
  [[nodiscard]] Symbols around(const NestLoop* loop) const {
    Symbols inames;
    for (; loop != nullptr; loop = loop->parent) {
      inames.push_back(loop->name);
    }
    append(inames, nest_.host_loops);
    return inames;
  }

  NestLoop* enter(Symbol iname, NestLoop* parent) {
    NestLoop*& known = by_name_[iname];
    if (known != nullptr) {
      if (known->parent != parent) {
        tangled_.insert(iname);
      }
      return known;
    }
    NestLoop& loop = nest_.loops.emplace_back(NestLoop{.name = iname, .parent = parent});
    loop.trips = problem_.trip_count(iname);
    loop.most = extent_of(kernel_, iname).most;
    for (const Expr& constraint : iteration_constraints(kernel_, around(&loop))) {
      if (mentions(constraint, iname)) {
        note_bound(loop, constraint);
      }
    }
    const bool is_triangular =
        parent != nullptr && parent->bounds_inner && loop.is_static && !loop.most;
    loop.visits = static_cast<double>(loop.trips) * (parent != nullptr ? parent->visits : 1) *
                  (is_triangular ? 0.5 : 1);
    if (parent != nullptr) {
      parent->is_leaf = false;
    }
    return known = &loop;
  }

  void note_bound(NestLoop& loop, const Expr& constraint) {
    loop.is_static = loop.is_static && is_static(kernel_, constraint);
    Symbols named = free_names(constraint);
    for (const Symbol name : free_names(constraint)) {
      for (const Statement* writer : kernel_.writers_of(name)) {
        add_all(named, writer->within);
      }
    }
    for (const NestLoop* outer = loop.parent; outer != nullptr; outer = outer->parent) {
      by_name_[outer->name]->bounds_inner |= contains(named, outer->name);
    }
    // A window that slides with an outer loop is shorter than the range that it sweeps.
    if (named.size() > 1 && !loop.most) {
      const Bounds bounds =
          bounds_of(variable(loop.name), iteration_constraints(kernel_, around(&loop)), {});
      for (const Expr& lower : bounds.lower) {
        for (const Expr& upper : bounds.upper) {
          const auto width = constant_index(upper - lower + 1);
          loop.trips = std::clamp<std::int64_t>(width.value_or(loop.trips), 1, loop.trips);
        }
      }
    }
  }

  void add(const Statement& statement) {
    NestLoop* loop = nullptr;
    for (const Symbol iname : reference_nest(kernel_, statement)) {
      if (!contains(nest_.host_loops, iname)) {
        loop = enter(iname, loop);
        loop->holds_statements = true;
        ++members_[iname];
        if (statement.kind == StatementKind::local_barrier ||
            statement.kind == StatementKind::global_barrier || !statement.groups.empty()) {
          tangled_.insert(iname);
        }
      }
    }
    statement_ = &statement;
    for (const Expr& predicate : statement.predicates) {
      add_value(predicate, loop);
    }
    if (!statement.value.null()) {
      add_value(statement.value, loop);
    }
    for (const Expr& target : statement.targets) {
      add_access(base_access(target), loop, Direction::write);
    }
  }

  void add_value(const Expr& expr, NestLoop* loop) {
    if (loop != nullptr) {
      loop->operations += operations_of(expr);
    }
    add_parts(expr, loop);
  }

  void add_parts(const Expr& expr, NestLoop* loop) {
    if (expr.is(Op::reduce)) {
      add_reduction(expr, loop);
    } else if (is_access(expr)) {
      add_access(expr, loop, Direction::read);
    } else {
      for (const Expr& operand : expr->operands) {
        add_parts(operand, loop);
      }
    }
  }

  /// The sweep, if the reduction is the statement's one triangular one and can be a scan.
  NestLoop* sweep_for(const Expr& node, const NestLoop* loop) {
    if (loop == nullptr || !loop->holds_statements || node->inames.size() != 1) {
      return nullptr;
    }
    const reduction::Site site{statement_->within, statement_->predicates};
    for (const Symbol sweep : reduction::possible_sweeps(kernel_, site, node)) {
      // A loop that was reversed goes by its first name.
      const auto present = std::ranges::find_if(statement_->within, [&](Symbol iname) {
        return iname == sweep || kernel_.loop(iname).root == sweep;
      });
      if (by_name_.contains(*present) && contains(statement_->within, loop->name) &&
          reduction::find_scan(kernel_, site, node, sweep).scan) {
        return by_name_[*present];
      }
    }
    return nullptr;
  }

  void add_reduction(const Expr& node, NestLoop* loop) {
    Exprs operands = node->operands;
    if (NestLoop* sweep = sweep_for(node, loop)) {
      sweep->is_sweep = true;
      nest_.scans.emplace_back(statement_->id, sweep);
      for (Expr& operand : operands) {
        operand = substitute(operand, node->inames.front(), variable(sweep->name));
      }
    } else {
      for (const Symbol iname : node->inames) {
        loop = enter(iname, loop);
        loop->reduces = true;
        loop->is_paired |= reduction::Operation::has_two_results(node->name);
        loop->is_ordered |= node->name.str().starts_with("segmented");
      }
    }
    loop->operations += loop->is_paired && !problem_.target.is_gpu ? paired_cost : 1;
    for (const Expr& operand : operands) {
      add_value(operand, loop);
    }
  }

  enum class Direction : std::uint8_t { read, write };

  void add_access(const Expr& expr, NestLoop* loop, Direction direction) {
    const Variable* array = kernel_.find_variable(expr->name);
    if (array == nullptr) {
      return;
    }
    const std::int64_t bytes = array->dtype.bytes();
    if (array->kind != VariableKind::value) {
      nest_.element_bytes =
          std::max(nest_.element_bytes, array->dtype.element().real_part().bytes());
    }
    if (array->axes.empty() && !statement_->atomic) {
      return;
    }
    const Expr span = span_of(*array);
    NestAccess access{
        .expr = expr,
        .statement = statement_->id,
        .bytes = bytes,
        .is_write = direction == Direction::write,
        .is_atomic = statement_->atomic && direction == Direction::write,
        .is_scratch = !array->is_argument() && !span.null() &&
                      constant_index(span).value_or(scratch_bytes) * bytes < scratch_bytes,
        .loop = loop};
    const std::vector<std::int64_t>& strides = strides_for(*array);
    for (const NestLoop* along = loop; along != nullptr; along = along->parent) {
      if (const std::int64_t stride = stride_of(expr, strides, along->name); stride != 0) {
        access.strides.emplace_back(along, stride);
      }
    }
    nest_.has_large_scratch |= access.is_write && !access.is_scratch && !array->is_argument() &&
                               !array->is_accumulator && loop != nullptr &&
                               loop->parent != nullptr && access.stride(&nest_.loops.front()) == 0;
    nest_.accesses.push_back(std::move(access));
    for (const Expr& index : expr->operands) {
      add_parts(index, loop);
    }
  }

  const std::vector<std::int64_t>& strides_for(Variable array) {
    const auto [entry, is_new] = strides_.try_emplace(array.name);
    if (is_new) {
      for (Axis& axis : array.axes) {
        axis.extent = axis.extent.null() ? variable("") : axis.extent;
      }
      for (const Expr& stride : strides_of(array)) {
        entry->second.push_back(problem_.estimate(stride));
      }
    }
    return entry->second;
  }

  /// `index` with the scalars that merely name a subscript replaced by it.
  [[nodiscard]] Expr resolved(const Expr& index, int depth = 0) const {
    return rewrite(index, [&](const Expr& node) {
      if (!node.is(Op::variable) || depth > 3 || !kernel_.is_written(node->name)) {
        return node;
      }
      const std::vector<const Statement*> writers = kernel_.writers_of(node->name);
      if (writers.size() == 1 && bound_inames(*writers[0]).empty()) {
        return resolved(writers[0]->value, depth + 1);
      }
      Exprs loops;
      for (const Statement* writer : writers) {
        append(loops, variables_named(writer->within));
      }
      return subscript(node->name, loops);
    });
  }

  [[nodiscard]] std::int64_t stride_of(const Expr& access, const std::vector<std::int64_t>& strides,
                                       Symbol iname) const {
    std::int64_t total = 0;
    for (std::size_t axis = 0; axis < access->operands.size(); ++axis) {
      const std::int64_t step = slope(resolved(access.operand(axis)), iname);
      std::int64_t part = 0;
      if (step == irregular ||
          __builtin_mul_overflow(step, access.is(Op::flat) ? 1 : strides[axis], &part) ||
          __builtin_add_overflow(total, part, &total)) {
        return irregular;
      }
    }
    return total;
  }

  void classify(NestLoop& loop) {
    loop.in_band = members_[loop.name] == nest_.statements.size() &&
                   (loop.parent == nullptr || loop.parent->in_band);
    if (tangled_.contains(loop.name)) {
      return;
    }
    if (loop.in_band && loop.is_static &&
        !carried_dependence(kernel_, loop.name, nest_.host_loops)) {
      loop.is_parallel = loop.is_free = !loop.is_sweep;
      return;
    }
    if (loop.holds_statements) {
      loop.dependence = carried_dependence(kernel_, loop.name, around(loop.parent));
    }
    loop.is_parallel = !loop.dependence && !loop.is_sweep && !loop.is_ordered;
  }

  const Problem& problem_;
  const Kernel& kernel_;
  Nest& nest_;
  const Statement* statement_ = nullptr;
  std::unordered_map<Symbol, NestLoop*> by_name_;
  std::unordered_map<Symbol, std::size_t> members_;
  std::unordered_map<Symbol, std::vector<std::int64_t>> strides_;
  SymbolSet tangled_;  ///< Loops with several places in the nest, or around a barrier.
};

}  // namespace

bool NestLoop::encloses(const NestLoop* inner) const {
  while (inner != nullptr && inner != this) {
    inner = inner->parent;
  }
  return inner != nullptr;
}

std::int64_t NestAccess::stride(const NestLoop* along) const {
  for (const auto& [moving, step] : strides) {
    if (moving == along) {
      return step;
    }
  }
  return 0;
}

double NestAccess::footprint() const {
  // Loops that move it by the same stride cover the same elements.
  std::map<std::int64_t, double> lengths;
  for (const auto& [moving, step] : strides) {
    double& length = lengths[std::abs(step)];
    const auto trips = static_cast<double>(moving->trips);
    length = step == irregular && length > 0 ? length * trips : length + trips;
  }
  double elements = 1;
  for (const auto& [step, length] : lengths) {
    elements *= length;
  }
  return elements;
}

Nest::Nest(const Problem& problem, std::vector<const Statement*> members, Symbols outer)
    : statements(std::move(members)), host_loops(std::move(outer)) {
  Builder(problem, *this).run();
}

std::vector<const NestLoop*> Nest::free_loops() const {
  std::vector<const NestLoop*> free;
  for (const NestLoop& loop : loops) {
    if (loop.is_free) {
      free.push_back(&loop);
    }
  }
  return free;
}

double Nest::parallelism() const {
  double product = 1;
  for (const NestLoop* loop : free_loops()) {
    product *= static_cast<double>(loop->trips);
  }
  return product;
}

double Nest::operations() const {
  double total = 0;
  for (const NestLoop& loop : loops) {
    total += loop.visits * loop.operations;
  }
  for (const NestAccess& access : accesses) {
    total += access.visits();
  }
  return total;
}

double Nest::footprint() const {
  std::map<Symbol, double> arrays;
  for (const NestAccess& access : accesses) {
    double& bytes = arrays[access.expr->name];
    bytes = std::max(bytes, access.footprint() * static_cast<double>(access.bytes));
  }
  double total = 0;
  for (const auto& [name, bytes] : arrays) {
    total += bytes;
  }
  return total;
}

const NestLoop* Nest::band_end() const {
  const NestLoop* last = nullptr;
  for (const NestLoop& loop : loops) {
    last = loop.in_band ? &loop : last;
  }
  return last;
}

double operations_of(const Expr& expr) {
  if (expr.is(Op::reduce) || is_access(expr) || expr->operands.empty()) {
    return 0;
  }
  double count = expr.is(Op::cast) ? 0 : 1;
  if (expr.is(Op::call) || (expr.is(Op::power) && !as_integer(expr.operand(1)))) {
    constexpr std::array<std::string_view, 7> cheap{"abs",  "fabs", "min", "max",
                                                    "real", "imag", "conj"};
    count = std::ranges::count(cheap, expr->name.str()) > 0 ? 1
            : expr->name == Symbol("sqrt")                  ? division_cost
                                                            : function_cost;
  } else if (expr.is(Op::divide) || expr.is(Op::floor_divide) || expr.is(Op::modulo)) {
    count = division_cost;
  }
  for (const Expr& operand : expr->operands) {
    count += operations_of(operand);
  }
  return count;
}

}  // namespace treadle::schedule
