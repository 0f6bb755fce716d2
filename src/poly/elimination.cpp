#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>

#include "poly/system.hpp"

namespace treadle::poly {
namespace {

using Cells = std::span<std::int64_t>;

/// Dropping a constraint only enlarges the set, so rows past these limits are dropped.
constexpr std::size_t most_rows = 600;
constexpr std::size_t most_new_rows = 64;
constexpr std::int64_t largest_entry = std::numeric_limits<std::int64_t>::max() / 4;

/// `result = a*x + b*y`, unless an entry grows too large.
bool combine(Cells result, std::int64_t a, Cells x, std::int64_t b, Cells y) {
  __extension__ using Wide = __int128;
  for (std::size_t k = 0; k < result.size(); ++k) {
    const Wide entry = Wide{a} * x[k] + Wide{b} * y[k];
    if (entry > largest_entry || entry < -largest_entry) {
      return false;
    }
    result[k] = static_cast<std::int64_t>(entry);
  }
  return true;
}

/// Divides the coefficients by their greatest common divisor, which it returns.
std::int64_t reduce_coefficients(Cells row) {
  std::int64_t divisor = 0;
  for (std::size_t k = 1; k < row.size() && divisor != 1; ++k) {
    divisor = row[k] != 0 ? std::gcd(divisor, row[k]) : divisor;
  }
  for (std::size_t k = 1; k < row.size() && divisor > 1; ++k) {
    row[k] /= divisor;
  }
  return divisor;
}

/// Linear in the coefficients, so that opposite rows have opposite hashes.
std::uint64_t hash_of(Cells row) {
  std::uint64_t hash = 0;
  for (std::size_t k = 1; k < row.size(); ++k) {
    hash = hash * 0x9E3779B97F4A7C15ULL + static_cast<std::uint64_t>(row[k]);
  }
  return hash;
}

class Eliminator {
 public:
  /// With no marks in `eliminated`, all unknowns go, and may be exchanged for others on the way.
  Eliminator(const System& system, const std::vector<bool>* eliminated) : eliminated_(eliminated) {
    for (const Constraint& constraint : system) {
      width_ = std::max(width_, constraint.row.size());
    }
    // A question that makes many rows is left to isl, which is faster on it.
    most_rows_ = eliminated == nullptr ? system.size() + most_new_rows : most_rows;
    cells_.reserve(2 * width_ * system.size());
    hashes_.reserve(2 * system.size());
    scratch_.resize(width_);
    for (const auto& [row, is_equality] : system) {
      std::fill(std::ranges::copy(row, scratch_.begin()).out, scratch_.end(), 0);
      if (std::ranges::any_of(row,
                              [](auto x) { return x > largest_entry || x < -largest_entry; })) {
        is_exact_ = false;
      } else if (is_equality) {
        equalities_.push_back(scratch_);
      } else {
        add(scratch_);
      }
    }
    while (!is_empty_ && (use_an_equality() || eliminate_an_unknown())) {
    }
  }

  [[nodiscard]] Feasibility feasibility() const {
    return is_empty_   ? Feasibility::empty
           : is_exact_ ? Feasibility::has_points
                       : Feasibility::unknown;
  }

  [[nodiscard]] System remaining() {
    if (is_empty_) {
      return {{{-1}}};
    }
    System system;
    for (Row& equality : kept_equalities_) {
      system.push_back({std::move(equality), true});
    }
    for (std::size_t r = 0; r < hashes_.size(); ++r) {
      system.push_back({Row(row(r).begin(), row(r).end())});
    }
    return system;
  }

 private:
  Cells row(std::size_t r) { return {cells_.data() + r * width_, width_}; }

  [[nodiscard]] bool goes(std::size_t column) const {
    return eliminated_ == nullptr || (column < eliminated_->size() && (*eliminated_)[column]);
  }

  /// Adds `candidate >= 0`, keeping the tightest of parallel rows.
  void add(Cells candidate) {
    const std::int64_t divisor = reduce_coefficients(candidate);
    if (divisor == 0) {
      is_empty_ = is_empty_ || candidate[0] < 0;
      return;
    }
    if (divisor > 1) {
      candidate[0] = candidate[0] / divisor - (candidate[0] % divisor < 0 ? 1 : 0);
    }
    const std::uint64_t hash = hash_of(candidate);
    std::optional<std::size_t> parallel;
    for (std::size_t r = 0; r < hashes_.size(); ++r) {
      if (hashes_[r] == hash && std::ranges::equal(row(r).subspan(1), candidate.subspan(1))) {
        parallel = r;
      } else if (hashes_[r] + hash == 0 &&
                 std::ranges::equal(row(r).subspan(1), candidate.subspan(1), {}, std::negate<>())) {
        const std::int64_t room = row(r)[0] + candidate[0];
        is_empty_ = is_empty_ || room < 0;
        if (room == 0 && names_one_that_goes(candidate)) {
          equalities_.emplace_back(candidate.begin(), candidate.end());
        }
      }
    }
    if (parallel) {
      row(*parallel)[0] = std::min(row(*parallel)[0], candidate[0]);
    } else if (hashes_.size() < most_rows_) {
      cells_.insert(cells_.end(), candidate.begin(), candidate.end());
      hashes_.push_back(hash);
    } else {
      is_exact_ = false;
    }
  }

  [[nodiscard]] bool names_one_that_goes(Cells cells) const { return pivot_of(cells) != 0; }

  /// The unknown to go that has the smallest coefficient; 0 if there is none.
  [[nodiscard]] std::size_t pivot_of(Cells cells) const {
    std::size_t pivot = 0;
    for (std::size_t k = 1; k < width_; ++k) {
      if (cells[k] != 0 && goes(k) &&
          (pivot == 0 || std::abs(cells[k]) <= std::abs(cells[pivot]))) {
        pivot = k;
      }
    }
    return pivot;
  }

  /// Moves the inequalities that name `column` to `taken_`, and returns how many there are.
  std::size_t take(std::size_t column) {
    taken_.clear();
    std::size_t kept = 0;
    for (std::size_t r = 0; r < hashes_.size(); ++r) {
      if (row(r)[column] != 0) {
        taken_.insert(taken_.end(), row(r).begin(), row(r).end());
      } else if (kept++ != r) {
        std::ranges::copy(row(r), row(kept - 1).begin());
        hashes_[kept - 1] = hashes_[r];
      }
    }
    hashes_.resize(kept);
    cells_.resize(kept * width_);
    return taken_.size() / width_;
  }

  Cells taken(std::size_t r) { return {taken_.data() + r * width_, width_}; }

  /// Replaces each row `r` that names `column` by `scale*r - r[column]*by`.
  void substitute(std::size_t column, std::int64_t scale, Cells by) {
    std::erase_if(equalities_, [&](Row& other) {
      const bool fits = other[column] == 0 || combine(other, scale, other, -other[column], by);
      is_exact_ = is_exact_ && fits;
      return !fits;
    });
    const std::size_t count = take(column);
    for (std::size_t r = 0; r < count; ++r) {
      add_combination(scale, taken(r), -taken(r)[column], by);
    }
  }

  void add_combination(std::int64_t a, Cells x, std::int64_t b, Cells y) {
    if (combine(scratch_, a, x, b, y)) {
      add(scratch_);
    } else {
      is_exact_ = false;
    }
  }

  bool use_an_equality() {
    if (equalities_.empty()) {
      return false;
    }
    Row equality = std::move(equalities_.back());
    equalities_.pop_back();
    const std::int64_t divisor = reduce_coefficients(equality);
    if (divisor == 0 || equality[0] % divisor != 0) {
      is_empty_ = equality[0] != 0;
      return true;
    }
    equality[0] /= divisor;
    const std::size_t pivot = pivot_of(equality);
    if (pivot == 0) {
      kept_equalities_.push_back(std::move(equality));
      return true;
    }
    if (equality[pivot] < 0) {
      std::ranges::transform(equality, equality.begin(), std::negate<>());
    }
    if (equality[pivot] == 1 || eliminated_ != nullptr || ++exchanges_ > most_rows) {
      is_exact_ = is_exact_ && equality[pivot] == 1;
      substitute(pivot, equality[pivot], equality);
      return true;
    }
    // A step of Euclid's algorithm: the change of unknowns that leaves only remainders beside the
    // pivot's coefficient. It maps integer points one to one.
    Row quotients(width_);
    for (std::size_t k = 1; k < width_; ++k) {
      quotients[k] = k == pivot ? 0 : equality[k] / equality[pivot];
    }
    equalities_.push_back(std::move(equality));
    substitute(pivot, 1, quotients);
    return true;
  }

  struct Column {
    std::int64_t lower = 0;
    std::int64_t upper = 0;
    bool large_lower = false;
    bool large_upper = false;

    [[nodiscard]] bool is_exact() const { return !large_lower || !large_upper; }
    [[nodiscard]] std::pair<bool, std::int64_t> cost() const {
      return {!is_exact(), lower * upper - lower - upper};
    }
  };

  bool eliminate_an_unknown() {
    columns_.assign(width_, {});
    for (std::size_t r = 0; r < hashes_.size(); ++r) {
      const Cells cells = row(r);
      for (std::size_t k = 1; k < width_; ++k) {
        if (cells[k] > 0) {
          ++columns_[k].lower;
          columns_[k].large_lower |= cells[k] > 1;
        } else if (cells[k] < 0) {
          ++columns_[k].upper;
          columns_[k].large_upper |= cells[k] < -1;
        }
      }
    }
    std::size_t best = 0;
    for (std::size_t k = 1; k < width_; ++k) {
      const Column& column = columns_[k];
      if (column.lower + column.upper > 0 && goes(k) &&
          (best == 0 || column.cost() < columns_[best].cost())) {
        best = k;
      }
    }
    if (best == 0) {
      return false;
    }
    is_exact_ = is_exact_ && columns_[best].is_exact();
    const std::size_t count = take(best);
    for (std::size_t low = 0; low < count; ++low) {
      for (std::size_t high = 0; high < count && taken(low)[best] > 0; ++high) {
        if (taken(high)[best] < 0) {
          add_combination(-taken(high)[best], taken(low), taken(low)[best], taken(high));
        }
      }
    }
    return true;
  }

  const std::vector<bool>* eliminated_;
  std::size_t width_ = 1;
  std::size_t most_rows_ = 0;
  Row cells_;  ///< The inequalities, row after row.
  std::vector<std::uint64_t> hashes_;
  std::vector<Row> equalities_;
  std::vector<Row> kept_equalities_;
  Row taken_;
  Row scratch_;
  std::vector<Column> columns_;
  std::size_t exchanges_ = 0;
  bool is_empty_ = false;
  bool is_exact_ = true;
};

}  // namespace

Feasibility feasibility(const System& system) { return Eliminator(system, nullptr).feasibility(); }

System project(const System& system, const std::vector<bool>& eliminated) {
  return Eliminator(system, &eliminated).remaining();
}

}  // namespace treadle::poly
