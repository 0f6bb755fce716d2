#include <algorithm>
#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lower/cpu/nest.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/plan.hpp"

namespace treadle::cpu {
namespace {

/// Makes the axis of an array that has this stride and length its fastest.
struct Move {
  std::int64_t stride = 1;
  std::int64_t length = 1;
  std::int64_t padded = 1;
};

struct Array {
  std::int64_t size = 0;
  std::unordered_set<Expr> subscripts{};
  std::vector<Move> moves{};
  bool is_settled = false;
};

struct Choice {
  double time = 0;
  std::vector<Site> sites;
  std::vector<std::pair<Symbol, std::int64_t>> loops;  ///< Slowest first, with their lengths.
  int lanes = 1;
};

class Arranger {
 public:
  explicit Arranger(Context& context) : context_(context), indices_(context.indices()) {}

  void run() {
    find_arrays();
    if (arrays_.empty()) {
      return;
    }
    find_choices(context_.body(), 1);
    std::ranges::stable_sort(choices_, std::greater{}, &Choice::time);
    for (const Choice& choice : choices_) {
      for (const Site& site : choice.sites) {
        if (const auto array = arrays_.find(site.name); array != arrays_.end()) {
          settle(array->second, site.index, choice);
        }
      }
    }
    std::erase_if(arrays_, [](const auto& entry) { return entry.second.moves.empty(); });
    if (!arrays_.empty()) {
      rearrange();
    }
  }

 private:
  void find_arrays() {
    lowered::visit(context_.body(), [this](const Node& node) {
      const auto* declare = as<Declare>(node);
      if (declare != nullptr && !declare->storage.size.null() && !declare->storage.read_only) {
        arrays_.emplace(declare->storage.name, Array{declare->storage.size->integer});
      }
    });
    if (arrays_.empty()) {
      return;
    }
    visit_parts(context_.body(), [this](const Expr& part) {
      if (part.is(Op::flat) && arrays_.contains(part->name)) {
        arrays_[part->name].subscripts.insert(part.operand(0));
      } else if (part.is(Op::intrinsic) && !part->operands.empty()) {
        arrays_.erase(part.operand(0)->name);
      }
    });
  }

  void find_choices(const Block& block, double executions) {
    for (const Node& node : block) {
      const auto* loop = as<For>(node);
      if (is_innermost_nest(node)) {
        add_choice(*loop, executions);
        continue;
      }
      const double trips = loop != nullptr ? expected_trips(context_, *loop) : 1;
      for_each_body(node, [&](const Block& body) { find_choices(body, executions * trips); });
    }
  }

  void add_choice(const For& root, double executions) {
    std::vector<Leaf> leaves = survey(context_, root);
    if (leaves.empty()) {
      return;
    }
    Leaf& leaf = leaves[0];
    const Plan plan = best_plan(context_, leaf, innermost_freedoms(leaf), Layouts::open);
    Choice choice{
        executions * leaf.executions * plan.cycles, std::move(leaf.sites), {}, plan.lanes};
    for (const auto& depth : {plan.slow, plan.fast}) {
      if (depth) {
        choice.loops.emplace_back(leaf.loops[*depth]->iname,
                                  trip_count(*leaf.loops[*depth]).value_or(0));
      }
    }
    choices_.push_back(std::move(choice));
  }

  [[nodiscard]] Linear moved(Expr index, const std::vector<Move>& moves) const {
    for (const Move& move : moves) {
      const Expr stride = index_literal(move.stride);
      const Expr length = index_literal(move.length);
      const Expr others = floor_divide(index, stride * length) * stride + index % stride;
      index = indices_.simplify(others * index_literal(move.padded) +
                                floor_divide(index, stride) % length);
    }
    return indices_.expand(index);
  }

  /// Whether every subscript is still a sum of what it was a sum of.
  [[nodiscard]] bool stays_linear(const Array& array) const {
    return std::ranges::all_of(array.subscripts, [&](const Expr& subscript) {
      const Linear before = indices_.expand(subscript);
      return std::ranges::all_of(
          moved(subscript, array.moves).terms, [&](const Linear::Term& term) {
            return std::ranges::find(before.terms, term.atom, &Linear::Term::atom) !=
                   before.terms.end();
          });
    });
  }

  void settle(Array& array, const Linear& index, const Choice& choice) {
    for (const auto& [loop, trips] : array.is_settled ? decltype(choice.loops){} : choice.loops) {
      const Linear present = moved(index_of(index), array.moves);
      const std::int64_t stride = constant_stride(present, loop).value_or(0);
      if (stride <= 0) {
        continue;
      }
      array.is_settled = true;
      std::vector<std::int64_t> lengths{trips, ceil_div(array.size, stride)};
      for (const Linear::Term& term : present.terms) {
        lengths.push_back(term.coefficient / stride);
      }
      std::ranges::sort(lengths);
      for (const std::int64_t length : lengths) {
        const std::int64_t padded =
            choice.loops.size() == 1 ? round_up(length, choice.lanes) : length;
        if (length < std::max<std::int64_t>(trips, 2)) {
          continue;
        }
        if (stride == 1 && padded == length) {
          break;
        }
        array.moves.push_back({stride, length, padded});
        if (stays_linear(array)) {
          array.size = ceil_div(array.size, stride * length) * stride * padded;
          break;
        }
        array.moves.pop_back();
      }
    }
  }

  void rearrange() {
    map_nodes(context_.body(), [this](Node&& node, Block& result) {
      if (auto* declare = as<Declare>(node);
          declare != nullptr && arrays_.contains(declare->storage.name)) {
        declare->storage.size = index_literal(arrays_[declare->storage.name].size);
      }
      map_own_expressions(node, [this](const Expr& expr) {
        return rewrite(expr, [this](const Expr& part) {
          const auto array = part.is(Op::flat) ? arrays_.find(part->name) : arrays_.end();
          return array == arrays_.end()
                     ? part
                     : with_operands(part, {index_of(moved(part.operand(0), array->second.moves))});
        });
      });
      result.push_back(std::move(node));
    });
  }

  Context& context_;
  const Indices& indices_;
  std::unordered_map<Symbol, Array> arrays_;
  std::vector<Choice> choices_;
};

}  // namespace

void lay_out_private_arrays(Context& context) { Arranger(context).run(); }

}  // namespace treadle::cpu
