#include "treadle/support/symbol.hpp"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <unordered_set>

namespace treadle {
namespace {

struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const {
    return std::hash<std::string_view>{}(text);
  }
};

struct Table {
  std::mutex mutex;
  std::unordered_set<std::string, TextHash, std::equal_to<>> texts;
};

/// Never destroyed: symbols in other static objects point into it.
Table& table() {
  static Table* const instance = [] {
    const auto unlock = [] { table().mutex.unlock(); };
    pthread_atfork([] { table().mutex.lock(); }, unlock, unlock);
    return new Table;
  }();
  return *instance;
}

}  // namespace

Symbol::Symbol(std::string_view text) {
  if (text.empty()) {
    return;
  }
  auto& [mutex, texts] = table();
  const std::scoped_lock lock(mutex);
  const auto found = texts.find(text);
  text_ = found != texts.end() ? &*found : &*texts.emplace(text).first;
}

const std::string& Symbol::empty_text() {
  static const std::string empty;
  return empty;
}

Names::Names(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  while (!text.empty()) {
    const std::string_view entry = text.substr(0, text.find(','));
    text.remove_prefix(std::min(entry.size() + 1, text.size()));
    if (const auto first = entry.find_first_not_of(blanks); first != std::string_view::npos) {
      emplace_back(entry.substr(first, entry.find_last_not_of(blanks) + 1 - first));
    }
  }
}

bool contains(const Symbols& names, Symbol name) {
  return std::ranges::find(names, name) != names.end();
}

void add_unique(Symbols& names, Symbol name) {
  if (!contains(names, name)) {
    names.push_back(name);
  }
}

std::string join(const Symbols& names, std::string_view separator) {
  std::string text;
  for (std::size_t k = 0; k < names.size(); ++k) {
    text.append(k > 0 ? separator : "").append(names[k].str());
  }
  return text;
}

}  // namespace treadle
