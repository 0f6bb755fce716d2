#include "lower/cpu/survey.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "lower/cpu/masks.hpp"
#include "treadle/analysis/functions.hpp"

namespace treadle::cpu {
namespace {

constexpr std::size_t deepest_loop = 63;
constexpr double usual_trips = 256;
constexpr double usual_trips_from_data = 10;

bool is_division(const Expr& expr) {
  return expr.is(Op::quotient) || expr.is(Op::remainder) || expr.is(Op::floor_divide) ||
         expr.is(Op::modulo);
}

Work cost_of(const Expr& expr) {
  static const NameSet cheap{"fabs",  "fmin", "fmax",     "fma",   "abs",   "floor", "ceil",
                             "trunc", "rint", "copysign", "isnan", "round", "mul_hi"};
  static const NameSet roots{"sqrt", "rsqrt"};
  if (expr.is(Op::divide) || (expr.is(Op::call) && roots.contains(expr->name))) {
    return {.scalar = 3, .vector = 5};
  }
  if (is_division(expr)) {
    const bool by_constant = expr.operand(1).is(Op::integer);
    return by_constant && expr->type.bytes() <= 4          ? Work{.scalar = 1.5, .vector = 4}
           : by_constant                                   ? Work{.scalar = 1.5, .per_lane = 2}
           : expr->type == int32 || expr->type.bytes() < 4 ? Work{.scalar = 8, .vector = 14}
                                                           : Work{.scalar = 8, .per_lane = 9};
  }
  if ((expr.is(Op::call) && !cheap.contains(expr->name)) ||
      (expr.is(Op::power) && !is_literal(expr.operand(1)))) {
    return {.scalar = 20, .vector = 30};
  }
  return expr.is(Op::select) ? Work{.scalar = 1.5, .vector = 0.5}
                             : Work{.scalar = 0.35, .vector = 0.35};
}

using Times = std::unordered_map<Symbol, double>;

/// When `expr` is ready, given when the scalars are. Negative if it waits for none of them.
double ready_time(const Expr& expr, const Times& times) {
  if (const auto found = expr.is(Op::variable) ? times.find(expr->name) : times.end();
      found != times.end()) {
    return found->second;
  }
  constexpr double step = 4;
  double latest = -1;
  for (const Expr& operand : expr->operands) {
    const bool is_fused = operand.is(Op::multiply) && (expr.is(Op::add) || expr.is(Op::subtract));
    const double time = ready_time(operand, times);
    latest = std::max(latest, is_fused && time > 0 ? time - step : time);
  }
  return latest < 0 ? latest : latest + std::max(step, 2 * cost_of(expr).vector);
}

/// The longest chain from a scalar's value before an iteration of `body` to one after it.
double carried_latency(const Block& body) {
  Times times;
  for (const Node& node : body) {
    if (const auto* assign = as<Assign>(node);
        assign != nullptr && assign->target.is(Op::variable) && assign->target->type.is_float()) {
      times.emplace(assign->target->name, 0);
    }
  }
  NameSet own;
  double latency = 0;
  for (const Node& node : body) {
    if (const auto* declare = as<Declare>(node)) {
      own.insert(declare->storage.name);
      times[declare->storage.name] = declare->value.null() ? -1 : ready_time(declare->value, times);
    } else if (const auto* assign = as<Assign>(node);
               assign != nullptr && assign->target.is(Op::variable)) {
      const double time = times[assign->target->name] = ready_time(assign->value, times);
      latency = own.contains(assign->target->name) ? latency : std::max(latency, time);
    }
  }
  return latency;
}

class Surveyor {
 public:
  explicit Surveyor(const Context& context) : context_(context) {}

  std::vector<Leaf> run(const For& root) {
    enter(root, Leaf{});
    return std::move(leaves_);
  }

 private:
  void enter(const For& loop, const Leaf& outer) {
    Leaf leaf{.loops = outer.loops,
              .executions = outer.executions * expected_trips(context_, loop),
              .divergent = outer.divergent | through_data(loop.begin) | through_data(loop.end)};
    leaf.has_vector_form = leaf.loops.size() < deepest_loop;
    // A mask has at most 32 lanes. Vectors of 16 bytes keep to masks of words.
    const int vector_bytes = context_.target().vector_bytes;
    leaf.widest_bytes = vector_bytes < 32 ? 4 : vector_bytes / 32;
    leaf.latency = loop.independent ? 0 : carried_latency(loop.body);
    loops_of_[loop.iname] = LoopSet{1} << std::min(leaf.loops.size(), deepest_loop);
    leaf.loops.push_back(&loop);
    seen_.emplace_back();
    add(loop.body, leaf);
    seen_.pop_back();
    if (!leaf.sites.empty() || !leaf.work.empty()) {
      leaves_.push_back(std::move(leaf));
    }
  }

  static LoopSet all_loops(const Leaf& leaf) {
    return (LoopSet{1} << std::min(leaf.loops.size(), deepest_loop)) - 1;
  }

  [[nodiscard]] LoopSet loops_of(const Expr& expr) const {
    const auto found = is_access(expr) ? loops_of_.find(expr->name) : loops_of_.end();
    LoopSet loops = found != loops_of_.end() ? found->second : 0;
    for (const Expr& operand : expr->operands) {
      loops |= loops_of(operand);
    }
    return loops;
  }

  [[nodiscard]] LoopSet through_data(const Expr& expr) const {
    if (is_access(expr)) {
      return context_.indices().is_loop(expr->name) ? 0 : loops_of(expr);
    }
    LoopSet loops = 0;
    for (const Expr& operand : expr->operands) {
      loops |= through_data(operand);
    }
    return loops;
  }

  static void add_work(Leaf& leaf, LoopSet loops, const Work& cost) {
    auto entry = std::ranges::find(leaf.work, loops, &Work::loops);
    if (entry == leaf.work.end()) {
      entry = leaf.work.insert(entry, {.loops = loops});
    }
    entry->scalar += cost.scalar;
    entry->vector += cost.vector;
    entry->per_lane += cost.per_lane;
  }

  void add_type(Leaf& leaf, DType type) const {
    if (is_lane_type(type)) {
      // Truths are masks, and halves are computed as floats.
      const DType held = type.is_bool() ? truth_type(context_.target(), 32) : type;
      const auto bytes = std::max<std::int64_t>(held.bytes(), held.is_integer() ? 1 : 4);
      leaf.widest_bytes = std::max(leaf.widest_bytes, static_cast<int>(bytes));
    }
  }

  /// What narrow integers are widened to for an operation.
  [[nodiscard]] DType working_type(const Expr& expr) const {
    if (expr.is(Op::shift_left) || expr.is(Op::shift_right)) {
      return loops_of(expr.operand(1)) != 0 ? int32 : int8;
    }
    if (!is_division(expr)) {
      return expr.is(Op::power) ? int32 : int8;
    }
    const bool takes_shorts =
        is_literal(expr.operand(1)) || (expr->type.bytes() == 1 && loops_of(expr.operand(1)) == 0 &&
                                        context_.target().instruction_set == InstructionSet::avx2);
    return takes_shorts ? int16 : int32;
  }

  /// The subscript as `separate_full_tiles` will leave it, but for what is the same in all lanes.
  [[nodiscard]] Expr in_full_tile(const Expr& index) const {
    return rewrite(index, [this](const Expr& part) {
      if (part.is(Op::checked) &&
          (part.operand(0).is(Op::add) || part.operand(0).is(Op::subtract))) {
        return part.operand(0);  // A shift that comes from data leaves neighbours side by side.
      }
      if (part->operands.size() != 2 || (part->type != int64 && !part.is(Op::checked)) ||
          through_data(part) != 0) {
        return part;
      }
      const bool is_rare = is_division(part) &&
                           as_integer(part.operand(1)).value_or(shortest_period) >= shortest_period;
      if (part.is(Op::minimum) || part.is(Op::maximum)) {
        return part.operand(loops_of(part.operand(0)) >= loops_of(part.operand(1)) ? 0 : 1);
      }
      if (is_rare && (part.is(Op::quotient) || part.is(Op::floor_divide))) {
        return index_literal(0);
      }
      return is_rare || part.is(Op::checked) ? part.operand(0) : part;
    });
  }

  void add_site(const Expr& access, bool is_store, Leaf& leaf) {
    Site site{.name = access->name,
              .loops = loops_of(access),
              .is_store = is_store,
              .is_private = context_.is_private(access->name)};
    if (site.loops != 0) {
      add_type(leaf, access->type);
    }
    if (!is_store && !seen_.back().insert(access).second) {
      return;
    }
    if (access.is(Op::flat)) {
      site.index = context_.indices().expand(in_full_tile(access.operand(0)));
      site.irregular = through_data(access.operand(0));
      const Expr length =
          site.irregular != 0 && !site.is_private ? context_.length_of(site.name) : Expr{};
      site.is_small = !length.null() && as_integer(length) &&
                      length->integer * access->type.bytes() <=
                          std::int64_t{2} * context_.target().vector_bytes;
      for (const Linear::Term& term : site.index.terms) {
        for (const Expr& factor : factors_of(term.atom)) {
          site.is_checked = site.is_checked || factor.is(Op::checked);
          if (through_data(factor) != 0) {
            add(factor, leaf);
          }
        }
      }
    }
    leaf.sites.push_back(std::move(site));
  }

  LoopSet add(const Expr& expr, Leaf& leaf) {
    if (expr.is(Op::flat)) {
      add_site(expr, false, leaf);
      return loops_of(expr);
    }
    if (expr->operands.empty() || is_narrowed(expr) || context_.indices().slack(expr)) {
      return loops_of(expr);
    }
    LoopSet loops = 0;
    for (const Expr& operand : expr->operands) {
      loops |= add(operand, leaf);
    }
    if (loops != 0) {
      add_type(leaf, expr->type);
      add_type(leaf, working_type(expr));
    }
    const bool multiplies = is_division(expr) && expr->type == uint32 &&
                            !is_literal(expr.operand(1)) && loops_of(expr.operand(1)) == 0 &&
                            context_.target().vector_bytes >= 32;
    add_work(leaf, loops, multiplies ? Work{.scalar = 8, .vector = 5} : cost_of(expr));
    return loops;
  }

  void add(const Block& block, Leaf& leaf) {
    for (const Node& node : block) {
      if (const auto* loop = as<For>(node)) {
        enter(*loop, leaf);
        continue;
      }
      if (as<lowered::Prefetch>(node) == nullptr) {
        add_statement(node, leaf);
      }
      for_each_body(node, [&](const Block& body) { add(body, leaf); });
    }
  }

  void add_statement(const Node& node, Leaf& leaf) {
    const auto* declare = as<Declare>(node);
    const auto* assign = as<Assign>(node);
    if (declare != nullptr) {
      const Storage& storage = declare->storage;
      loops_of_[storage.name] = declare->value.null() ? all_loops(leaf) : loops_of(declare->value);
      leaf.has_vector_form =
          leaf.has_vector_form && is_lane_type(storage.type) && !storage.read_only;
      if (loops_of_[storage.name] != 0) {
        add_type(leaf, storage.type);
      }
    }
    if (!is_lane_wise(node)) {
      const bool gives_mask = (declare != nullptr && declare->storage.type.is_bool()) ||
                              (assign != nullptr && assign->target->type.is_bool());
      leaf.has_vector_form = leaf.has_vector_form && !gives_mask && as<If>(node) == nullptr;
      const auto cycles = static_cast<double>(as<If>(node) == nullptr ? size_of(node) : 1);
      add_work(leaf, all_loops(leaf), {.scalar = cycles, .per_lane = cycles + 2});
      return;
    }
    if (assign != nullptr) {
      add(assign->value, leaf);
      add_site(assign->target, true, leaf);

    } else if (const auto* branch = as<If>(node)) {
      const LoopSet loops = add(branch->condition, leaf);
      const bool is_random = through_data(branch->condition) != 0;
      add_work(leaf, loops, {.scalar = is_random ? 4 : 0.3, .vector = is_random ? 1 : 0.1});
    } else {
      lowered::for_each_expression(node, [&](const Expr& expr) { add(expr, leaf); });
    }
  }

  const Context& context_;
  std::unordered_map<Symbol, LoopSet> loops_of_;
  std::vector<std::unordered_set<Expr>> seen_;  ///< The loads of each leaf that is open.
  std::vector<Leaf> leaves_;
};

}  // namespace

std::vector<Leaf> survey(const Context& context, const For& root) {
  return Surveyor(context).run(root);
}

double expected_trips(const Context& context, const For& loop) {
  if (const auto trips = trip_count(loop)) {
    return static_cast<double>(std::max<std::int64_t>(*trips, 1));
  }
  const Indices& indices = context.indices();
  const Expr count = indices.simplify(loop.end - loop.begin);
  const bool is_from_data = any_node(count, [&](const Expr& part) {
    return part.is(Op::flat) || (part.is(Op::variable) && !indices.is_loop(part->name) &&
                                 context.is_private(part->name));
  });
  const auto most = static_cast<double>(indices.range(indices.expand(count)).highest);
  return std::clamp(most, 1.0, is_from_data ? usual_trips_from_data : usual_trips);
}

bool is_lane_type(DType type) {
  return type.known() && !type.is_vector() && !type.is_complex() && !type.is_record();
}

bool is_lane_wise(const Expr& expr) {
  // A field is fetched for each lane, which needs no vector of records.
  const Expr& whole = base_access(expr);
  const bool is_opaque = whole.is(Op::subscript) || (expr.is(Op::member) && !is_access(whole)) ||
                         (expr.is(Op::intrinsic) && !expr->operands.empty()) ||
                         (expr.is(Op::call) && find_builtin(expr->name) == nullptr);
  return is_lane_type(expr->type) && !is_opaque &&
         std::ranges::all_of(whole->operands,
                             [](const Expr& operand) { return is_lane_wise(operand); });
}

bool is_lane_wise(const Node& node) {
  const auto* assign = as<Assign>(node);
  bool result = as<Effect>(node) == nullptr &&
                (assign == nullptr || (!assign->atomic && is_access(assign->target)));
  lowered::for_each_expression(node,
                               [&](const Expr& expr) { result = result && is_lane_wise(expr); });
  return result;
}

}  // namespace treadle::cpu
