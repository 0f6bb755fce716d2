#include "lower/cpu/context.hpp"

#include <algorithm>
#include <string>
#include <utility>

namespace treadle::cpu {

Context::Context(const lowered::Program& program, lowered::Launch& launch)
    : program_(program), launch_(launch) {
  for (const Node& node : launch.body) {
    add_written_names(node, taken_);
  }
  const auto add_outside = [this](Symbol name) {
    outside_.insert(name);
    if (taken_.insert(name).second) {
      read_only_.insert(name);
    }
  };
  for (const lowered::Parameter& parameter : launch.parameters) {
    add_outside(parameter.name);
    indices_.add_size(parameter.name);
  }
  for (const Storage& storage : launch.storage) {
    add_outside(storage.name);
  }
  for (std::size_t axis = 0; axis < 3; ++axis) {
    groups_[axis] = new_loop("group", index_literal(0),
                             launch.groups[axis].null() ? index_literal(1) : launch.groups[axis])
                        .iname;
    items_[axis] = new_loop("item", index_literal(0), index_literal(launch.group_size[axis])).iname;
  }
}

Symbol Context::original(Symbol name) const {
  const auto found = originals_.find(name);
  return found != originals_.end() ? found->second : name;
}

Symbol Context::fresh(Symbol model) {
  const Symbol stem = original(model);
  int& copies = copies_[stem];
  Symbol name;
  do {
    name = stem.str() + "_" + std::to_string(copies++);
  } while (!taken_.insert(name).second);
  originals_.emplace(name, stem);
  return name;
}

For Context::new_loop(Symbol model, const Expr& begin, const Expr& end, TagKind tag) {
  For loop{.iname = fresh(model),
           .begin = indices_.simplify(begin),
           .end = indices_.simplify(end),
           .tag = {tag},
           .independent = true};
  indices_.add_loop(loop.iname, loop.begin, loop.end);
  return loop;
}

Block Context::instantiate(Block block, const Substitution& values) {
  indices_.fold(block, values);
  std::unordered_map<Symbol, Symbol> names;
  lowered::visit(block, [&](const Node& node) {
    if (const auto* declare = as<Declare>(node)) {
      names.emplace(declare->storage.name, fresh(declare->storage.name));
    }
  });
  rename(block, names);
  return block;
}

Block Context::unrolled(const For& loop) {
  Block copies;
  for (std::int64_t value = loop.begin->integer; value < loop.end->integer; ++value) {
    append(copies, instantiate(loop.body, {{loop.iname, index_literal(value)}}));
  }
  return copies;
}

bool Context::is_accumulator(Symbol name) const {
  const Variable* variable = kernel().find_variable(original(name));
  return variable != nullptr && variable->is_accumulator;
}

Expr Context::length_of(Symbol name) const {
  if (const auto own = std::ranges::find(launch_.storage, name, &Storage::name);
      own != launch_.storage.end()) {
    return own->size;
  }
  const Variable* array = kernel().find_variable(name);
  const bool is_dense = array != nullptr && array->offset.null() && !array->any_offset &&
                        std::ranges::all_of(array->axes, [](const Axis& axis) {
                          return axis.stride.null() && axis.kind == Axis::Kind::strided;
                        });
  const Expr span = is_dense && !array->dtype.is_vector() && !array->dtype.is_complex()
                        ? span_of(*array)
                        : Expr{};
  if (span.null()) {
    return {};
  }
  bool is_known = true;
  const Expr typed = rewrite(span, [&](const Expr& part) {
    if (!is_access(part)) {
      return with_type(part, int64);
    }
    const auto& parameters = launch_.parameters;
    const auto found = std::ranges::find(parameters, part->name, &lowered::Parameter::name);
    is_known = is_known && found != parameters.end();
    return is_known ? cast(int64, with_type(part, found->type)) : part;
  });
  return is_known ? indices_.simplify(typed) : Expr{};
}

void Context::add_local(Storage storage) {
  storage.space = AddressSpace::local;
  outside_.insert(storage.name);
  launch_.storage.push_back(std::move(storage));
}

void rename(Block& block, const std::unordered_map<Symbol, Symbol>& names) {
  if (names.empty()) {
    return;
  }
  const auto rename_access = [&](const Expr& part) {
    const auto found = is_access(part) ? names.find(part->name) : names.end();
    return found != names.end() ? with_name(part, found->second) : part;
  };
  for (Node& node : block) {
    map_own_expressions(node, [&](const Expr& expr) { return rewrite(expr, rename_access); });
    if (auto* declare = as<Declare>(node);
        declare != nullptr && names.contains(declare->storage.name)) {
      declare->storage.name = names.at(declare->storage.name);
    }
    for_each_body(node, [&](Block& body) { rename(body, names); });
  }
}

}  // namespace treadle::cpu
