#pragma once

#include <array>
#include <memory>
#include <optional>

#include "treadle/support/symbol.hpp"

namespace treadle {

/// A map whose copies share their nodes: a copy takes constant time, and a change copies only the
/// shared nodes on one path. It is a digital search tree on the key's hash, which differs for any
/// two symbols. `T` should be cheap to copy.
template <class T>
class SymbolMap {
 public:
  [[nodiscard]] const T* find(Symbol key) const {
    const Node* node = root_.get();
    for (std::size_t bits = key.hash(); node != nullptr && node->key != key; bits /= fan_out) {
      node = node->children[bits % fan_out].get();
    }
    return node != nullptr && node->value ? &*node->value : nullptr;
  }

  /// The value for `key`, made if there is none.
  T& operator[](Symbol key) {
    std::optional<T>& value = own(key).value;
    if (!value) {
      ++size_;
      return value.emplace();
    }
    return *value;
  }

  void erase(Symbol key) {
    if (find(key) != nullptr) {
      own(key).value.reset();
      if (--size_ == 0) {
        root_.reset();
      }
    }
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Calls `action(key, value)` in an order that differs between runs.
  template <class Action>
  void for_each(const Action& action) const {
    walk(root_.get(), action);
  }

 private:
  static constexpr std::size_t fan_out = 4;

  struct Node {
    Symbol key;
    std::optional<T> value;
    std::array<std::shared_ptr<Node>, fan_out> children;
  };

  /// The node for `key`, with no other map sharing it or the path to it.
  Node& own(Symbol key) {
    std::shared_ptr<Node>* link = &root_;
    for (std::size_t bits = key.hash();; bits /= fan_out) {
      if (*link == nullptr) {
        *link = std::make_shared<Node>(Node{key, {}, {}});
      } else if (link->use_count() > 1) {
        *link = std::make_shared<Node>(**link);
      }
      Node& node = **link;
      if (node.key == key) {
        return node;
      }

      link = &node.children[bits % fan_out];
    }
  }

  template <class Action>
  static void walk(const Node* node, const Action& action) {
    if (node == nullptr) {
      return;
    }
    if (node->value) {
      action(node->key, *node->value);
    }
    for (const auto& child : node->children) {
      walk(child.get(), action);
    }
  }

  std::shared_ptr<Node> root_;
  std::size_t size_ = 0;
};

}  // namespace treadle
