#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"
#include "lower/cpu/vectors.hpp"

namespace treadle::cpu {
namespace {

constexpr std::int64_t longest_odd_record = 7;

/// Strided accesses to one array that differ by constants: the columns of a matrix whose rows are
/// the lanes.
struct Group {
  Expr element;
  Linear base;
  Linear stride;
  DType type;
  bool streams = false;
  std::map<std::int64_t, Expr> columns{};  ///< The variable that holds each, by its offset.
  std::size_t position = 0;                ///< Of the first load, or of the last store.
};

/// Whether a store at `offset` may hit an element of the group, so that their order matters.
/// A symbolic stride is the length of a row that holds all the columns.
bool may_overlap(const Group& group, std::int64_t offset) {
  const std::int64_t reach =
      std::max(offset - group.columns.begin()->first, group.columns.rbegin()->first - offset);
  return group.columns.contains(offset) ||
         (group.stride.terms.empty() && reach >= std::abs(group.stride.constant));
}

/// Moves between rows in memory and columns in vectors.
class Transposer {
 public:
  Transposer(Context& context, const Group& group, Block& block)
      : group_(group), lanes_(group.type.lanes), block_(block), builder_(context, block) {}

  void load_all() {
    for_each_run([this](std::int64_t offset, const Exprs& columns) {
      Exprs vectors;
      for (std::size_t part = 0; part < columns.size(); ++part) {
        vectors.push_back(builder_.bind(
            builder_.load_each(group_.element, subscripts(offset, columns.size(), part))));
      }
      vectors = transposed(std::move(vectors), Direction::to_columns);
      for (std::size_t column = 0; column < columns.size(); ++column) {
        block_.emplace_back(declare_value(columns[column]->name, vectors[column]));
      }
    });
  }

  void store_all() {
    for_each_run([this](std::int64_t offset, const Exprs& columns) {
      const Exprs vectors = transposed(columns, Direction::to_rows);
      for (std::size_t part = 0; part < columns.size(); ++part) {
        const std::vector<Linear> places = subscripts(offset, columns.size(), part);
        builder_.store_each(
            group_.element, places, vectors[part],
            group_.streams && are_consecutive(places) ? Store::streaming : Store::plain);
      }
    });
  }

 private:
  enum class Direction : std::uint8_t { to_columns, to_rows };

  /// Cuts the columns into runs of neighbours, each a power of two long or a whole record.
  void for_each_run(const std::function<void(std::int64_t, const Exprs&)>& action) const {
    for (auto next = group_.columns.begin(); next != group_.columns.end();) {
      const std::int64_t offset = next->first;
      std::int64_t length = 1;
      while (length <
                 std::max<std::int64_t>(static_cast<std::int64_t>(lanes_), longest_odd_record) &&
             group_.columns.contains(offset + length)) {
        ++length;
      }
      const std::int64_t record = group_.stride.terms.empty() ? group_.stride.constant : 0;
      length =
          record > 0 && record <= std::min(length, longest_odd_record)
              ? record
              : std::min<std::int64_t>(
                    static_cast<std::int64_t>(lanes_),
                    static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(length))));
      Exprs columns;
      for (; std::ssize(columns) < length; ++next) {
        columns.push_back(next->second);
      }
      action(offset, columns);
    }
  }

  /// The subscripts of one vector of the rows, laid end to end.
  [[nodiscard]] std::vector<Linear> subscripts(std::int64_t offset, std::size_t width,
                                               std::size_t part) const {
    std::vector<Linear> result;
    for (std::size_t place = part * lanes_; place < (part + 1) * lanes_; ++place) {
      result.push_back(
          Linear(group_.base).add(group_.stride, static_cast<std::int64_t>(place / width)));
      result.back().constant += offset + static_cast<std::int64_t>(place % width);
    }
    return result;
  }

  /// The vector whose lanes are at `place(lane)` among `sources`, laid end to end.
  Expr pick(const Exprs& sources, const std::function<std::size_t(std::size_t)>& place) {
    Expr result;
    std::vector<int> numbers(lanes_, -1);
    for (std::size_t source = 0; source < sources.size(); ++source) {
      bool is_used = false;
      for (std::size_t lane = 0; lane < lanes_; ++lane) {
        if (place(lane) / lanes_ == source) {
          numbers[lane] = static_cast<int>(place(lane) % lanes_ + (result.null() ? 0 : lanes_));
          is_used = true;
        }
      }
      if (is_used && result.null()) {
        result = sources[source];
      } else if (is_used) {
        result = shuffled(result, sources[source], numbers);
        for (std::size_t lane = 0; lane < lanes_; ++lane) {
          numbers[lane] = numbers[lane] < 0 ? -1 : static_cast<int>(lane);
        }
      }
    }
    return builder_.bind(shuffled(result, result, numbers));
  }

  /// A power of two takes one shuffle a vector for each halving; any other width takes one for each
  /// pair of vectors.
  Exprs transposed(Exprs vectors, Direction direction) {
    const std::size_t width = vectors.size();
    const std::size_t radix = std::has_single_bit(width) ? 2 : width;
    const std::size_t share = width * lanes_ / radix;
    for (std::size_t done = 1; done < width; done *= radix) {
      Exprs next;
      for (std::size_t part = 0; part < width; ++part) {
        next.push_back(pick(vectors, [&](std::size_t lane) {
          const std::size_t place = part * lanes_ + lane;
          return direction == Direction::to_columns ? place % share * radix + place / share
                                                    : place % radix * share + place / radix;
        }));
      }
      vectors = std::move(next);
    }
    return vectors;
  }

  const Group& group_;
  std::size_t lanes_;
  Block& block_;
  VectorBuilder builder_;
};

/// Collects the groups of one block. A load moves up to the first of its group and a store down to
/// the last, so a group ends where that would change a value.
class Grouper {
 public:
  explicit Grouper(Context& context) : context_(context) {}

  Block run(Block block) {
    for (Node& node : block) {
      add(std::move(node));
    }
    std::vector<Block> before(statements_.size() + 1);
    for (const Group& group : stores_) {
      Transposer(context_, group, before[group.position + 1]).store_all();
    }
    for (const Group& group : loads_) {
      Transposer(context_, group, before[group.position]).load_all();
    }
    Block result;
    for (std::size_t position = 0; position < statements_.size(); ++position) {
      append(result, std::move(before[position]));
      result.push_back(std::move(statements_[position]));
    }
    append(result, std::move(before.back()));
    return result;
  }

 private:
  /// The group of `access` if it were the only member, and its offset.
  [[nodiscard]] std::pair<Group, std::int64_t> describe(const Expr& element, const Expr& stride,
                                                        DType type) const {
    Group group{element, context_.indices().expand(element.operand(0)),
                context_.indices().expand(stride), type};
    const std::int64_t offset = std::exchange(group.base.constant, 0);
    group.position = statements_.size();
    return {std::move(group), offset};
  }

  [[nodiscard]] bool matches(const Group& a, const Group& b) const {
    const Linear gap = difference(a.stride, b.stride);
    const bool is_fixed =
        !any_node(index_of(a.base) + index_of(a.stride), [this](const Expr& part) {
          return part.is(Op::flat) && !context_.is_read_only(part->name);
        });
    return is_fixed && a.type == b.type && gap.terms.empty() && gap.constant == 0 &&
           difference(a.base, b.base).terms.empty();
  }

  Expr take_load(const Expr& part) {
    if (part.is(Op::flat)) {
      open_stores_.erase(part->name);
    }
    if (!is(part, Intrinsic::strided_load)) {
      return part;
    }
    auto [group, offset] = describe(part.operand(0), part.operand(1), part->type);
    std::vector<std::size_t>& open = open_loads_[group.element->name];
    auto found = std::ranges::find_if(
        open, [&, &group = group](std::size_t number) { return matches(loads_[number], group); });
    if (found == open.end()) {
      found = open.insert(found, loads_.size());
      loads_.push_back(std::move(group));
    }
    Expr& column = loads_[*found].columns[offset];
    column = column.null() ? variable(context_.fresh("column"), part->type) : column;
    return column;
  }

  void take_store(const Expr& call) {
    const auto take_loads = [this](const Expr& expr) {
      return rewrite(expr, [this](const Expr& part) { return take_load(part); });
    };
    const Expr value = take_loads(call.operand(1));
    const Expr element = map_operands(call.operand(0), take_loads);
    auto [group, offset] = describe(element, call.operand(2), value->type);
    group.streams = call.operand(3)->integer != 0;
    auto open = open_stores_.find(element->name);
    if (open == open_stores_.end() || !matches(stores_[open->second], group) ||
        may_overlap(stores_[open->second], offset)) {
      open = open_stores_.insert_or_assign(element->name, stores_.size()).first;
      stores_.push_back(std::move(group));
    }
    const Symbol name = context_.fresh("column");
    stores_[open->second].columns[offset] = variable(name, value->type);
    stores_[open->second].position = statements_.size();
    statements_.emplace_back(declare_value(name, value));
    open_loads_.erase(element->name);
  }

  void add(Node node) {
    if (const auto* effect = as<Effect>(node);
        effect != nullptr && is(effect->call, Intrinsic::strided_store)) {
      take_store(effect->call);
      return;
    }
    map_own_expressions(node, [this](const Expr& expr) {
      return rewrite(expr, [this](const Expr& part) { return take_load(part); });
    });
    const auto* assign = as<Assign>(node);
    const bool changes_index =
        assign != nullptr && assign->target.is(Op::variable) && !assign->target->type.is_vector();
    if (changes_index || as<For>(node) != nullptr || as<If>(node) != nullptr) {
      open_loads_.clear();
      open_stores_.clear();
    }
    open_loads_.erase(written_name(node));
    statements_.push_back(std::move(node));
  }

  Context& context_;
  Block statements_;
  std::vector<Group> loads_;
  std::vector<Group> stores_;
  std::unordered_map<Symbol, std::vector<std::size_t>> open_loads_;
  std::unordered_map<Symbol, std::size_t> open_stores_;
};

void lower_strides(Context& context, Block& block) {
  bool has_strides = false;
  for (Node& node : block) {
    for_each_body(node, [&](Block& body) { lower_strides(context, body); });
    lowered::for_each_expression(node, [&](const Expr& expr) {
      has_strides =
          has_strides || any_node(expr, [](const Expr& part) {
            return is(part, Intrinsic::strided_load) || is(part, Intrinsic::strided_store);
          });
    });
  }
  if (has_strides) {
    block = Grouper(context).run(std::move(block));
  }
}

}  // namespace

void lower_strides(Context& context) { lower_strides(context, context.body()); }

}  // namespace treadle::cpu
