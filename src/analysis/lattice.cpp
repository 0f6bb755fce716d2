#include "analysis/lattice.hpp"

#include <algorithm>
#include <vector>

#include "support/checked.hpp"
#include "support/format.hpp"
#include "treadle/analysis/integers.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

constexpr std::int64_t most_steps = 200'000'000;

[[noreturn]] void too_many() {
  throw Error(ErrorCode::limit, "there are too many iterations to count", "try smaller sizes");
}

struct Interval {
  std::int64_t low;
  std::int64_t high;
  [[nodiscard]] std::int64_t size() const { return std::max<std::int64_t>(high - low + 1, 0); }
};

/// `constant + sum(coefficient * variable) >= 0`
struct Row {
  std::vector<std::pair<std::size_t, std::int64_t>> terms;
  std::int64_t constant = 0;
};

using Box = std::vector<Interval>;
using Rows = std::vector<const Row*>;

/// Shrinks the box to what one row allows. Returns whether the row holds on all of it.
bool tighten(const Row& row, Box& box) {
  std::int64_t most = row.constant;
  for (const auto& [k, factor] : row.terms) {
    most = checked_sum(most, checked_product(factor, factor > 0 ? box[k].high : box[k].low));
  }
  std::int64_t least = row.constant;
  for (const auto& [k, factor] : row.terms) {
    const std::int64_t reach = floor_div(most, std::abs(factor));
    if (factor > 0) {
      box[k].low = std::max(box[k].low, box[k].high - reach);
    } else {
      box[k].high = std::min(box[k].high, box[k].low + reach);
    }
    least += factor * (factor > 0 ? box[k].low : box[k].high);
  }
  return least >= 0;
}

class Counter {
 public:
  /// The points of the `open` variables; the box fixes the others.
  std::int64_t count(std::vector<std::size_t> open, Rows rows, Box box) {
    if (++steps_ > most_steps) {
      too_many();
    }
    std::erase_if(rows, [&](const Row* row) { return tighten(*row, box); });
    if (std::ranges::any_of(box, [](const Interval& each) { return each.size() == 0; })) {
      return 0;
    }
    std::int64_t product = 1;
    while (!open.empty() && product > 0) {
      std::vector<std::size_t> part{open.back()};
      open.pop_back();
      const Rows tying = gather(part, open, rows);
      product = checked_product(product,
                                tying.empty() ? box[part[0]].size() : enumerate(part, tying, box));
    }
    return std::ranges::all_of(rows, [&](const Row* row) { return tighten(*row, box); }) ? product
                                                                                         : 0;
  }

 private:
  /// Moves to `part` the variables that rows tie to it, and takes those rows.
  static Rows gather(std::vector<std::size_t>& part, std::vector<std::size_t>& open, Rows& rows) {
    Rows tying;
    for (std::size_t done = 0; done < part.size(); ++done) {
      std::erase_if(rows, [&](const Row* row) {
        if (std::ranges::count(row->terms, part[done],
                               [](const auto& term) { return term.first; }) == 0) {
          return false;
        }
        for (const auto& term : row->terms) {
          if (std::erase(open, term.first) > 0) {
            part.push_back(term.first);
          }
        }
        tying.push_back(row);
        return true;
      });
    }
    return tying;
  }

  std::int64_t enumerate(std::vector<std::size_t> part, const Rows& rows, Box box) {
    const std::size_t shortest =
        std::ranges::min(part, {}, [&](std::size_t k) { return box[k].size(); });
    std::erase(part, shortest);
    const Interval values = box[shortest];
    if (values.size() > most_steps) {
      too_many();
    }
    std::int64_t total = 0;
    for (std::int64_t value = values.low; value <= values.high; ++value) {
      box[shortest] = {value, value};
      total = checked_sum(total, count(part, rows, box));
    }
    return total;
  }

  std::int64_t steps_ = 0;
};

/// Gives each quotient a variable of its own, which the point determines.
Exprs without_divisions(Symbols& names, const Exprs& slacks) {
  Exprs all;
  const auto named = [&](const Expr& node) {
    if (!node.is(Op::floor_divide) && !node.is(Op::modulo)) {
      return node;
    }
    const Expr quotient = variable(names.emplace_back(fmt::format("#{}", names.size())));
    const Expr rest = node.operand(0) - node.operand(1) * quotient;
    all.insert(all.end(), {rest, node.operand(1) - 1 - rest});
    return node.is(Op::modulo) ? rest : quotient;
  };
  for (const Expr& slack : slacks) {
    const Expr linear = rewrite(simplify_index(slack), named);
    all.push_back(linear);
  }
  return all;
}

}  // namespace

Exprs slacks_of(const Expr& condition) {
  if (!is_comparison(condition->op) || condition.is(Op::not_equal)) {
    return {};
  }
  const Expr excess = condition.operand(0) - condition.operand(1);
  switch (condition->op) {
    case Op::less:
      return {-excess - 1};
    case Op::less_equal:
      return {-excess};
    case Op::greater:
      return {excess - 1};
    case Op::greater_equal:
      return {excess};
    default:
      return {excess, -excess};
  }
}

std::int64_t count_points(const Symbols& names, const Exprs& slacks) {
  Symbols all = names;
  Exprs facts;
  std::vector<Row> rows;
  for (const Expr& slack : without_divisions(all, slacks)) {
    facts.push_back(slack >= 0);
    const Linear linear = linear_of(slack);
    Row& row = rows.emplace_back(Row{.constant = linear.constant});
    for (const Linear::Term& term : linear.terms) {
      row.terms.emplace_back(std::ranges::find(all, term.atom->name) - all.begin(),
                             term.coefficient);
    }
  }
  Box box;
  std::vector<std::size_t> open;
  for (const Symbol name : all) {
    const auto [lowest, highest] = range_of(variable(name), facts);
    if (!lowest || !highest) {
      too_many();
    }
    open.push_back(box.size());
    box.push_back({*lowest, *highest});
  }
  Rows pointers(rows.size());
  std::ranges::transform(rows, pointers.begin(), [](const Row& row) { return &row; });
  return Counter().count(open, pointers, box);
}

}  // namespace treadle
