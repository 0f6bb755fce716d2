#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/passes.hpp"

namespace treadle::cpu {
namespace {

constexpr std::int64_t largest_whole_block = 1500;
constexpr std::int64_t part_size = 700;

bool is_call(const Node& node) {
  return as<Effect>(node) != nullptr && is(as<Effect>(node)->call, Intrinsic::part);
}

bool reads_group_range(const Node& node) {
  bool found = false;
  visit_parts(node, [&](const Expr& part) {
    found = found || is(part, Intrinsic::first_group) || is(part, Intrinsic::last_group);
  });
  return found;
}

class Outliner {
 public:
  explicit Outliner(Context& context) : context_(context) {}

  std::vector<Part> run() {
    if (size_of(context_.body()) <= largest_whole_block) {
      return {};
    }
    cut(context_.body());
    share_variables();
    for (const lowered::Parameter& parameter : context_.launch().parameters) {
      const bool is_value = parameter.kind == lowered::Parameter::Kind::value;
      passed_[parameter.name] = {.name = parameter.name,
                                 .type = parameter.type,
                                 .size = is_value ? Expr{} : index_literal(0),
                                 .read_only = !parameter.is_written};
    }
    for (const Storage& storage : context_.launch().storage) {
      if (!storage.initializer) {
        passed_[storage.name] = storage;
      }
    }
    for (Part& part : parts_) {
      find_parameters(part);
    }
    return std::move(parts_);
  }

 private:
  void cut(Block& block) {
    for (Node& node : block) {
      for_each_body(node, [this](Block& body) { cut(body); });
    }
    if (size_of(block) <= largest_whole_block) {
      return;
    }
    Block result;
    Block pending;
    std::int64_t size = 0;
    const auto close = [&] {
      if (size >= part_size / 4) {
        result.emplace_back(
            Effect{intrinsic(Intrinsic::part, {index_literal(std::ssize(parts_))})});
        parts_.push_back({.body = std::exchange(pending, {})});
      }
      append(result, std::exchange(pending, {}));
      size = 0;
    };
    for (Node& node : block) {
      const auto* declare = as<Declare>(node);
      if (declare != nullptr && !declare->storage.size.null()) {
        result.push_back(std::move(node));
      } else if (any_of_nodes(node, is_call) || reads_group_range(node)) {
        close();
        result.push_back(std::move(node));
      } else {
        size += size_of(node);
        pending.push_back(std::move(node));
      }
      if (size >= part_size) {
        close();
      }
    }
    close();
    block = std::move(result);
  }

  /// Moves the variables that several functions use into one array for each type. Those that the
  /// launch's own function declares with a scalar value are passed instead.
  void share_variables() {
    std::vector<Block*> functions{&context_.body()};
    std::ranges::transform(parts_, std::back_inserter(functions),
                           [](Part& part) { return &part.body; });
    std::unordered_map<Symbol, int> users;
    for (const Block* function : functions) {
      NameSet used;
      for (const Node& node : *function) {
        add_used_names(node, used);
      }
      for (const Symbol name : used) {
        ++users[name];
      }
    }
    for (Block* function : functions) {
      const bool is_caller = function == functions[0];
      map_nodes(*function, [&](Node&& node, Block& result) {
        const auto* declare = as<Declare>(node);
        const Symbol name = written_name(node);
        if (as<For>(node) != nullptr && is_caller) {
          passed_[name] = {.name = name, .type = int64};
        } else if (declare != nullptr && users[name] > 1 &&
                   !move_to_frame(*declare, is_caller, result)) {
          return;
        }
        result.push_back(std::move(node));
      });
    }
    for (auto& [key, frame] : frames_) {
      context_.add_local(std::move(frame));
    }
    for (Block* function : functions) {
      lowered::map_expressions(*function,
                               [this](const Expr& expr) { return substitute(expr, places_); });
    }
  }

  /// Gives whether the declaration stays.
  bool move_to_frame(const Declare& declare, bool is_in_caller, Block& result) {
    const Storage& storage = declare.storage;
    if (!storage.size.null() ||
        (is_in_caller && !declare.value.null() && !storage.type.is_vector())) {
      if (is_in_caller) {
        passed_[storage.name] = storage;
      }
      return true;
    }
    const auto [entry, is_new] = frames_.try_emplace(to_string(storage.type));
    Storage& frame = entry->second;
    if (is_new) {
      frame = {.name = context_.fresh("frame"), .type = storage.type, .size = index_literal(0)};
    }
    if (places_.try_emplace(storage.name, flat(frame.name, frame.size, storage.type)).second) {
      frame.size = index_literal(frame.size->integer + 1);
    }
    if (!declare.value.null()) {
      result.emplace_back(Assign{variable(storage.name, storage.type), declare.value});
    }
    return false;
  }

  void find_parameters(Part& part) const {
    NameSet seen;
    lowered::visit(part.body, [&](const Node& node) {
      if (as<Declare>(node) != nullptr || as<For>(node) != nullptr) {
        seen.insert(written_name(node));
      }
    });
    const auto pass = [&](Symbol name) {
      if (passed_.contains(name) && seen.insert(name).second) {
        part.parameters.push_back(passed_.at(name));
      }
    };
    visit_parts(part.body, [&](const Expr& expr) {
      if (is_access(expr)) {
        pass(expr->name);
      }
      // The printer reads an image through its extents.
      for (std::size_t k = 0; expr.is(Op::subscript) && k < context_.launch().parameters.size();
           ++k) {
        if (const lowered::Parameter& parameter = context_.launch().parameters[k];
            parameter.kind == lowered::Parameter::Kind::value) {
          pass(parameter.name);
        }
      }
    });
    const auto& parameters = context_.launch().parameters;
    if (!parameters.empty() && parameters.back().kind == lowered::Parameter::Kind::faults) {
      part.parameters.push_back(
          {.name = parameters.back().name, .type = int32, .size = index_literal(1)});
    }
  }

  Context& context_;
  std::vector<Part> parts_;
  std::map<std::string, Storage> frames_;
  Substitution places_;
  std::unordered_map<Symbol, Storage> passed_;
};

}  // namespace

std::vector<Part> outline(Context& context) { return Outliner(context).run(); }

}  // namespace treadle::cpu
