// A matrix is a graph of rows and columns whose edges are labelled by magnitudes. Its reflections
// are found as graph automorphisms are: by colour refinement, and by choosing where that stalls.

#include "transform/fixed/reflections.hpp"

#include <algorithm>
#include <cstdint>
#include <unordered_map>

namespace treadle::fixed {
namespace {

using Colour = std::uint64_t;
using Colours = std::vector<Colour>;

/// A sum or a difference also costs its way through memory, which a term of a block does not.
constexpr double butterfly_cost = 1.5;
constexpr std::int64_t most_refinements = 600;
constexpr std::int64_t most_edge_visits = 60'000'000;

Colour scramble(Colour bits) {
  bits = (bits ^ (bits >> 31U)) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 29U)) * 0xD6E8FEB86659FD93ULL;
  return bits ^ (bits >> 32U);
}

Colours sorted(Colours colours) {
  std::ranges::sort(colours);
  return colours;
}

std::size_t distinct(const Colours& colours) {
  Colours all = sorted(colours);
  return static_cast<std::size_t>(std::unique(all.begin(), all.end()) - all.begin());
}

double entries_of(const Matrix& matrix) {
  return static_cast<double>(
      std::ranges::count_if(matrix.entries, [](Coefficient entry) { return entry != 0.0; }));
}

class Search {
 public:
  Search(const Matrix& matrix, double tolerance)
      : matrix_(matrix), tolerance_(tolerance), edges_(matrix.rows + matrix.columns) {
    std::vector<std::pair<double, std::size_t>> magnitudes;
    for (std::size_t k = 0; k < matrix.entries.size(); ++k) {
      if (const double magnitude = std::abs(matrix.entries[k]); magnitude > tolerance) {
        magnitudes.emplace_back(magnitude, k);
      }
    }
    std::ranges::sort(magnitudes);
    Colour label = 0;
    double previous = 0;
    for (const auto& [magnitude, k] : magnitudes) {
      label = magnitude - previous > tolerance ? scramble(label + 1) : label;
      previous = magnitude;
      const std::size_t row = k / matrix.columns;
      const std::size_t column = matrix.rows + k % matrix.columns;
      edges_[row].push_back({column, label});
      edges_[column].push_back({row, label});
    }
    edge_count_ = static_cast<std::int64_t>(2 * magnitudes.size());
  }

  std::optional<Reflection> run() && {
    Colours colours(edges_.size(), 1);
    std::fill_n(colours.begin(), matrix_.rows, 2);
    refine(colours);
    extend(colours, colours);
    return std::move(best_);
  }

 private:
  struct Edge {
    std::size_t to;
    Colour label;
  };

  void refine(Colours& colours) {
    ++refinements_;
    Colours next(colours.size());
    for (std::size_t before = 0, now = distinct(colours); now > before && now < colours.size();) {
      for (std::size_t vertex = 0; vertex < colours.size(); ++vertex) {
        Colour sum = scramble(colours[vertex]);
        for (const Edge& edge : edges_[vertex]) {
          sum += scramble(colours[edge.to] + edge.label);
        }
        next[vertex] = scramble(sum);
      }
      colours.swap(next);
      visits_ += edge_count_;
      before = std::exchange(now, distinct(colours));
    }
  }

  /// Tries the maps that take each vertex to one whose `right` colour is its own `left` one.
  void extend(const Colours& left, const Colours& right) {
    std::unordered_map<Colour, std::vector<std::size_t>> cells;
    for (std::size_t vertex = 0; vertex < right.size(); ++vertex) {
      cells[right[vertex]].push_back(vertex);
    }
    std::vector<std::size_t> image;
    std::optional<std::size_t> open;
    for (std::size_t vertex = 0; vertex < left.size(); ++vertex) {
      const std::vector<std::size_t>& cell = cells[left[vertex]];
      image.push_back(cell.front());
      if (cell.size() > 1 && (!open || cell.size() < cells[left[*open]].size())) {
        open = vertex;
      }
    }
    if (!open) {
      consider(image);
      return;
    }
    std::vector<std::size_t> choices = cells[left[*open]];
    std::ranges::stable_partition(choices, [&](std::size_t choice) { return choice != *open; });
    for (const std::size_t choice : choices) {
      if (refinements_ < most_refinements && visits_ < most_edge_visits &&
          right[*open] == left[choice]) {
        pair_up(left, right, *open, choice);
      }
    }
  }

  void pair_up(Colours left, Colours right, std::size_t a, std::size_t b) {
    const Colour first = scramble(left[a] + 1);
    const Colour second = scramble(left[a] + 2);
    left[b] = right[a] = second;
    left[a] = right[b] = first;
    refine(left);
    refine(right);
    if (sorted(left) == sorted(right)) {
      extend(left, right);
    }
  }

  /// Spreads signs from vertex to vertex, so that each edge on the way agrees with its image.
  [[nodiscard]] std::vector<double> signs_for(const std::vector<std::size_t>& image) const {
    const auto entry = [&](std::size_t a, std::size_t b) {
      return matrix_.at(std::min(a, b), std::max(a, b) - matrix_.rows);
    };
    std::vector<double> signs(image.size(), 0);
    for (std::size_t start = 0; start < image.size(); ++start) {
      std::vector<std::size_t> reached;
      if (signs[start] == 0) {
        signs[start] = 1;
        reached.push_back(start);
      }
      for (std::size_t k = 0; k < reached.size(); ++k) {
        const std::size_t from = reached[k];
        for (const Edge& edge : edges_[from]) {
          if (signs[edge.to] == 0) {
            const Coefficient ratio = entry(image[from], image[edge.to]) / entry(from, edge.to);
            signs[edge.to] = ratio.real() > 0 ? signs[from] : -signs[from];
            reached.push_back(edge.to);
          }
        }
      }
    }
    return signs;
  }

  [[nodiscard]] bool holds(const Reflection& reflection) const {
    const auto& [rows, columns] = reflection;
    for (std::size_t i = 0; i < matrix_.rows; ++i) {
      for (std::size_t j = 0; j < matrix_.columns; ++j) {
        const Coefficient wanted = rows.sign[i] * columns.sign[j] * matrix_.at(i, j);
        const Coefficient found = matrix_.at(rows.image[i], columns.image[j]);
        if (found != wanted && std::abs(found - wanted) > tolerance_) {
          return false;
        }
      }
    }
    return true;
  }

  void consider(const std::vector<std::size_t>& image) {
    const std::vector<double> signs = signs_for(image);
    Reflection reflection;
    double moved = 0;
    for (std::size_t vertex = 0; vertex < image.size(); ++vertex) {
      if (image[image[vertex]] != vertex || signs[image[vertex]] != signs[vertex]) {
        return;
      }
      const bool is_row = vertex < matrix_.rows;
      Mirror& mirror = is_row ? reflection.rows : reflection.columns;
      mirror.image.push_back(image[vertex] - (is_row ? 0 : matrix_.rows));
      mirror.sign.push_back(signs[vertex]);
      moved += image[vertex] != vertex ? 1 : 0;
    }
    visits_ += static_cast<std::int64_t>(4 * matrix_.entries.size());
    if (moved == 0 || !holds(reflection)) {
      return;
    }
    const double saving = entries_of(matrix_) - butterfly_cost * moved -
                          entries_of(half_of(matrix_, reflection, 1, tolerance_)) -
                          entries_of(half_of(matrix_, reflection, -1, tolerance_));
    if (saving > best_saving_) {
      best_saving_ = saving;
      best_ = std::move(reflection);
    }
  }

  const Matrix& matrix_;
  double tolerance_;
  std::vector<std::vector<Edge>> edges_;  ///< Of the rows, then of the columns.
  std::int64_t edge_count_ = 0;
  std::int64_t refinements_ = 0;
  std::int64_t visits_ = 0;
  std::optional<Reflection> best_;
  double best_saving_ = 0;
};

}  // namespace

std::vector<std::size_t> Mirror::representatives(double parity) const {
  std::vector<std::size_t> chosen;
  for (std::size_t k = 0; k < image.size(); ++k) {
    if (k < image[k] || (k == image[k] && sign[k] == parity)) {
      chosen.push_back(k);
    }
  }
  return chosen;
}

Matrix half_of(const Matrix& matrix, const Reflection& reflection, double parity,
               double tolerance) {
  const std::vector<std::size_t> rows = reflection.rows.representatives(parity);
  const std::vector<std::size_t> columns = reflection.columns.representatives(parity);
  Matrix half(rows.size(), columns.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < columns.size(); ++j) {
      const std::size_t column = columns[j];
      const double sign = parity * reflection.columns.sign[column];
      const Coefficient entry = 0.5 * matrix.at(rows[i], column) +
                                0.5 * sign * matrix.at(rows[i], reflection.columns.image[column]);
      half.at(i, j) = std::abs(entry) > tolerance / 2 ? entry : 0;
    }
  }
  return half;
}

std::optional<Reflection> best_reflection(const Matrix& matrix, double tolerance) {
  // A reflection halves the entries at best, and moves nearly every row and column to do so.
  const auto lines = static_cast<double>(matrix.rows + matrix.columns);
  if (entries_of(matrix) <= 2 * butterfly_cost * lines) {
    return std::nullopt;
  }
  return Search(matrix, tolerance).run();
}

}  // namespace treadle::fixed
