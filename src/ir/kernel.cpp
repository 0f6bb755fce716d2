#include "treadle/ir/kernel.hpp"

#include <algorithm>
#include <mutex>

#include "ir/kernel_data.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

template <class T>
const T* find_in(const NameTable<T>& table, Symbol name) {
  const auto* entry = table.find(name);
  return entry != nullptr ? &(*entry)->item : nullptr;
}

constexpr auto item_of = [](const auto& entry) { return &entry->item; };
constexpr auto address_of = [](const auto& value) { return &value; };

template <class T>
const T& get_from(const Kernel& kernel, const NameTable<T>& table, Symbol name,
                  std::string_view noun) {
  if (const T* item = find_in(table, name)) {
    return *item;
  }
  std::vector<std::string> valid;
  table.for_each([&](Symbol key, const auto&) { valid.push_back(key.str()); });
  std::ranges::sort(valid);
  throw Error(ErrorCode::unknown_name,
              fmt::format("kernel '{}' has no {} '{}'", kernel.name(), noun, name),
              suggest(name.str(), valid));
}

template <class T>
std::vector<const T*> in_order(std::vector<const ListEntry<T>*> entries) {
  std::ranges::sort(entries, [](const auto* a, const auto* b) { return a->place < b->place; });
  std::vector<const T*> items(entries.size());
  std::ranges::transform(entries, items.begin(), [](const auto* entry) { return &entry->item; });
  return items;
}

template <class T>
const std::vector<const T*>& listed(Kernel::Data::List<T>& list, const NameTable<T>& table) {
  std::call_once(list.built, [&] {
    std::vector<const ListEntry<T>*> entries;
    entries.reserve(table.size());
    table.for_each([&](Symbol, const auto& entry) { entries.push_back(entry.get()); });
    list.items = in_order(std::move(entries));
  });
  return list.items;
}

template <class T>
std::vector<const T*> look_up(const SymbolMap<bool>* keys, const NameTable<T>& table) {
  std::vector<const ListEntry<T>*> entries;
  if (keys != nullptr) {
    keys->for_each([&](Symbol key, bool) { entries.push_back(table.find(key)->get()); });
  }
  return in_order(std::move(entries));
}

template <class T>
std::vector<T> oldest_first(const History<T>* history) {
  std::vector<T> items;
  for (; history != nullptr; history = history->earlier.get()) {
    items.push_back(history->item);
  }
  std::ranges::reverse(items);
  return items;
}

}  // namespace

Kernel::Kernel() {
  static const auto empty = std::make_shared<const Data>(KernelContent{});
  data_ = empty;
}

Kernel::Kernel(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

const Settings& Kernel::settings() const { return *data_->content.settings; }

const std::vector<const Statement*>& Kernel::statements() const {
  return listed(data_->statements, data_->content.statements);
}
const std::vector<const Variable*>& Kernel::variables() const {
  return listed(data_->variables, data_->content.variables);
}
const std::vector<const Domain*>& Kernel::domains() const {
  return listed(data_->domains, data_->content.domains);
}
const std::vector<const Loop*>& Kernel::loops() const {
  return listed(data_->loops, data_->content.loops);
}
const std::vector<const Rule*>& Kernel::rules() const {
  return listed(data_->rules, data_->content.rules);
}
const std::vector<const Variable*>& Kernel::arguments() const {
  auto& list = data_->arguments;
  std::call_once(list.built, [&] {
    std::ranges::copy_if(variables(), std::back_inserter(list.items), &Variable::is_argument);
  });
  return list.items;
}
std::vector<Nesting> Kernel::nestings() const {
  return oldest_first(data_->content.nestings.get());
}

const Statement* Kernel::find_statement(Symbol id) const {
  return data_->statement_named.find(data_->content.statements, id, item_of);
}
const Variable* Kernel::find_variable(Symbol name) const {
  return data_->variable_named.find(data_->content.variables, name, item_of);
}
const Loop* Kernel::find_loop(Symbol name) const {
  return data_->loop_named.find(data_->content.loops, name, item_of);
}
const Rule* Kernel::find_rule(Symbol name) const { return find_in(data_->content.rules, name); }

const Statement& Kernel::statement(Symbol id) const {
  const Statement* found = find_statement(id);
  return found != nullptr ? *found : get_from(*this, data_->content.statements, id, "statement");
}
const Variable& Kernel::variable(Symbol name) const {
  const Variable* found = find_variable(name);
  return found != nullptr ? *found : get_from(*this, data_->content.variables, name, "variable");
}
const Rule& Kernel::rule(Symbol name) const {
  return get_from(*this, data_->content.rules, name, "rule");
}

const Loop& Kernel::loop(Symbol name) const {
  if (const Loop* present = find_loop(name)) {
    return *present;
  }
  if (const Symbols parts = parts_of(name); !parts.empty()) {
    throw Error(ErrorCode::unknown_name,
                fmt::format("kernel '{}' no longer has the loop '{}'", this->name(), name),
                fmt::format("it became {}", join(parts)));
  }
  return get_from(*this, data_->content.loops, name, "loop");
}

const Domain& Kernel::domain_of(Symbol iname) const {
  const Domain* domain =
      data_->domain_of.find(data_->content.domain_keys, iname,
                            [this](Symbol key) { return find_in(data_->content.domains, key); });
  if (domain == nullptr) {
    internal_error(fmt::format("the loop '{}' has no domain", loop(iname).name));
  }
  return *domain;
}

std::vector<const Statement*> Kernel::users_of(Symbol name) const {
  return look_up(data_->users_of.find(data_->content.users, name, address_of),
                 data_->content.statements);
}
std::vector<const Statement*> Kernel::writers_of(Symbol variable) const {
  return look_up(data_->writers_of.find(data_->content.writers, variable, address_of),
                 data_->content.statements);
}
bool Kernel::is_written(Symbol variable) const {
  return data_->writers_of.find(data_->content.writers, variable, address_of) != nullptr;
}
std::vector<const Statement*> Kernel::dependents_of(Symbol id) const {
  return look_up(data_->content.dependents.find(id), data_->content.statements);
}
std::vector<const Domain*> Kernel::domains_using(Symbol name) const {
  return look_up(data_->content.domain_users.find(name), data_->content.domains);
}

Symbols Kernel::parts_of(Symbol name) const {
  if (find_loop(name) != nullptr) {
    return {name};
  }
  Symbols present;
  if (const Symbols* parts = find_in(data_->content.retired_loops, name)) {
    for (const Symbol part : *parts) {
      for (const Symbol iname : parts_of(part)) {
        add_unique(present, iname);
      }
    }
  }
  return present;
}

std::int64_t Kernel::declaration_order(Symbol iname) const {
  if (const auto* present = data_->content.loops.find(iname)) {
    return (*present)->place.appended;
  }
  const auto* retired = data_->content.retired_loops.find(iname);
  return retired != nullptr ? (*retired)->place.appended : data_->content.next_place;
}

bool Kernel::has_name(Symbol name) const { return data_->content.has_name(name); }

Kernel Kernel::base() const {
  return data_->base == nullptr ? *this : Kernel(std::make_shared<const Data>(*data_->base));
}

std::vector<Step> Kernel::steps() const { return oldest_first(data_->steps.get()); }

Kernel Kernel::recorded_as(const Kernel& input, Step step) const {
  const Data& before = *input.data_;
  auto data = std::make_shared<Data>(data_->content);
  // The content alone, so that the history does not keep the input's caches alive.
  data->base =
      before.base != nullptr ? before.base : std::make_shared<KernelContent>(before.content);
  data->steps = std::make_shared<History<Step>>(std::move(step), before.steps);
  return Kernel(std::move(data));
}

void* Kernel::attachment(std::type_index type, std::shared_ptr<void> (*make)()) const {
  const std::scoped_lock lock(data_->attaching);
  for (const auto& [held, object] : data_->attachments) {
    if (held == type) {
      return object.get();
    }
  }
  return data_->attachments.emplace_back(type, make()).second.get();
}

}  // namespace treadle
