#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "ir/shortcut.hpp"
#include "support/spin_lock.hpp"
#include "support/symbol_map.hpp"
#include "treadle/ir/kernel.hpp"

namespace treadle {

/// A place in a list. An entry inserted before another extends that one's place, and so sorts
/// before it and after whatever came before.
struct ListPlace {
  std::int64_t appended = 0;
  std::vector<std::int64_t> inserted{};

  friend bool operator<(const ListPlace& a, const ListPlace& b) {
    if (a.appended != b.appended) {
      return a.appended < b.appended;
    }
    const auto [x, y] = std::ranges::mismatch(a.inserted, b.inserted);
    return x != a.inserted.end() && (y == b.inserted.end() || *x < *y);
  }
};

template <class T>
struct ListEntry {
  T item;
  ListPlace place;
};

template <class T>
using NameTable = SymbolMap<std::shared_ptr<const ListEntry<T>>>;

/// For each name, the keys of the entries that use it.
using UseIndex = SymbolMap<SymbolMap<bool>>;

/// A list that grows at its head and shares its tail.
template <class T>
struct History {
  T item;
  mutable std::shared_ptr<const History> earlier;

  History(T last, std::shared_ptr<const History> rest)
      : item(std::move(last)), earlier(std::move(rest)) {}
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  /// A loop, since recursion would overflow the stack on a long history.
  ~History() {
    for (auto link = std::move(earlier); link != nullptr && link.use_count() == 1;) {
      link = std::exchange(link->earlier, nullptr);
    }
  }
};

struct KernelContent {
  std::shared_ptr<Settings> settings = std::make_shared<Settings>();
  NameTable<Statement> statements;
  NameTable<Variable> variables;
  NameTable<Rule> rules;
  NameTable<Loop> loops;
  NameTable<Symbols> retired_loops;  ///< With their parts.
  NameTable<Domain> domains;         ///< By a key that is no name of the user's.
  SymbolMap<Symbol> domain_keys;
  UseIndex users;
  UseIndex writers;
  UseIndex dependents;
  UseIndex domain_users;
  std::shared_ptr<const History<Nesting>> nestings;
  SymbolMap<int> suffixes;  ///< The first suffix not yet given to each stem of a fresh name.
  std::int64_t next_place = 0;

  [[nodiscard]] bool has_name(Symbol name) const {
    return variables.find(name) != nullptr || loops.find(name) != nullptr ||
           retired_loops.find(name) != nullptr || rules.find(name) != nullptr;
  }
};

struct Kernel::Data {
  template <class T>
  struct List {
    std::once_flag built;
    std::vector<const T*> items;
  };

  KernelContent content;
  std::shared_ptr<const KernelContent> base{};  ///< Null if there are no steps.
  std::shared_ptr<const History<Step>> steps{};

  mutable List<Statement> statements{};
  mutable List<Variable> variables{};
  mutable List<Variable> arguments{};
  mutable List<Domain> domains{};
  mutable List<Loop> loops{};
  mutable List<Rule> rules{};

  mutable Shortcut<Statement> statement_named{};
  mutable Shortcut<Variable> variable_named{};
  mutable Shortcut<Loop> loop_named{};
  mutable Shortcut<Domain> domain_of{};
  mutable Shortcut<SymbolMap<bool>> users_of{};
  mutable Shortcut<SymbolMap<bool>> writers_of{};

  mutable SpinLock attaching{};
  mutable std::vector<std::pair<std::type_index, std::shared_ptr<void>>> attachments{};

  explicit Data(KernelContent from) : content(std::move(from)) {}
};

}  // namespace treadle
