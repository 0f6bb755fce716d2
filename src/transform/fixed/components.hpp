#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

namespace treadle::fixed {

/// The connected components of a graph whose edges are given one by one.
class Components {
 public:
  explicit Components(std::size_t vertices) : parents_(vertices) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  void connect(std::size_t a, std::size_t b) {
    a = first_of(a);
    b = first_of(b);
    (a < b ? parents_[b] : parents_[a]) = a < b ? a : b;
  }

  /// Each component's vertices in rising order, by its first.
  [[nodiscard]] std::vector<std::vector<std::size_t>> list() {
    std::vector<std::vector<std::size_t>> all(parents_.size());
    for (std::size_t vertex = 0; vertex < parents_.size(); ++vertex) {
      all[first_of(vertex)].push_back(vertex);
    }
    std::erase_if(all, [](const auto& component) { return component.empty(); });
    return all;
  }

 private:
  std::size_t first_of(std::size_t vertex) {
    while (parents_[vertex] != vertex) {
      vertex = parents_[vertex] = parents_[parents_[vertex]];
    }
    return vertex;
  }

  std::vector<std::size_t> parents_;
};

}  // namespace treadle::fixed
