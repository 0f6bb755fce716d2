#include "treadle/lower/program.hpp"

#include "support/format.hpp"
#include "support/overloaded.hpp"

namespace treadle::lowered {
namespace {

/// For a Node or a const one.
template <class AnyNode, class Action>
void on_blocks(AnyNode& node, const Action& action) {
  if (auto* loop = std::get_if<For>(&node)) {
    action(loop->body);
  } else if (auto* branch = std::get_if<If>(&node)) {
    action(branch->then_body);
    action(branch->else_body);
  }
}

template <class AnyNode, class Action>
void on_expressions(AnyNode& node, const Action& action) {
  if (auto* declare = std::get_if<Declare>(&node)) {
    if (!declare->value.null()) {
      action(declare->value);
    }
  } else if (auto* assign = std::get_if<Assign>(&node)) {
    action(assign->target);
    action(assign->value);
  } else if (auto* loop = std::get_if<For>(&node)) {
    action(loop->begin);
    action(loop->end);
  } else if (auto* branch = std::get_if<If>(&node)) {
    action(branch->condition);
  } else if (auto* prefetch = std::get_if<Prefetch>(&node)) {
    action(prefetch->element);
  } else if (auto* effect = std::get_if<Effect>(&node)) {
    action(effect->call);
  }
}

/// Without the types of integer literals, which would drown the rest.
std::string brief(const Expr& expr) {
  return to_string(rewrite(expr, [](const Expr& node) {
    return node.is(Op::integer) && node->type.is_signed() ? Expr(node->integer) : node;
  }));
}

std::string describe(const Storage& storage) {
  return fmt::format("{} {}{}", storage.type, storage.name,
                     storage.size.null() ? "" : "[" + brief(storage.size) + "]");
}

std::string heading(const Node& node) {
  return std::visit(
      Overloaded{[](const Declare& declare) {
                   return describe(declare.storage) +
                          (declare.value.null() ? "" : " = " + brief(declare.value));
                 },
                 [](const Assign& assign) {
                   return fmt::format("{} = {}{}{}", brief(assign.target), brief(assign.value),
                                      assign.atomic ? "  {atomic}" : "",
                                      assign.streaming ? "  {streaming}" : "");
                 },
                 [](const For& loop) {
                   return fmt::format("for {} in range({}, {}, {}): {}{}", loop.iname,
                                      brief(loop.begin), brief(loop.end), loop.step, loop.tag,
                                      loop.independent ? " independent" : "");
                 },
                 [](const If& branch) { return fmt::format("if {}:", brief(branch.condition)); },
                 [](const Barrier&) { return std::string("barrier"); },
                 [](const Fault& fault) { return fmt::format("fault {}", fault.number); },
                 [](const Prefetch& prefetch) { return "prefetch " + brief(prefetch.element); },
                 [](const Effect& effect) { return brief(effect.call); },
                 [](const Start& start) { return fmt::format("start {}", start.index); }},
      node.kind());
}

void write(std::string& text, const Block& block, std::size_t depth) {
  for (const Node& node : block) {
    text.append(2 * depth, ' ').append(heading(node)) += '\n';
    if (const auto* loop = std::get_if<For>(&node)) {
      write(text, loop->body, depth + 1);
    } else if (const auto* branch = std::get_if<If>(&node)) {
      write(text, branch->then_body, depth + 1);
      if (!branch->else_body.empty()) {
        text.append(2 * depth, ' ') += "else:\n";
        write(text, branch->else_body, depth + 1);
      }
    }
  }
}

}  // namespace

Symbol extent_parameter(Symbol array, std::size_t axis) {
  // No name of the user's can hold a dot.
  return fmt::format("{}.extent{}", array, axis);
}

void visit(const Block& block, const std::function<void(const Node&)>& action) {
  for (const Node& node : block) {
    action(node);
    on_blocks(node, [&](const Block& inner) { visit(inner, action); });
  }
}

void for_each_expression(const Node& node, const std::function<void(const Expr&)>& action) {
  on_expressions(node, action);
}

void map_expressions(Block& block, const std::function<Expr(const Expr&)>& map) {
  for (Node& node : block) {
    on_expressions(node, [&](Expr& expr) { expr = map(expr); });
    on_blocks(node, [&](Block& inner) { map_expressions(inner, map); });
  }
}

std::string to_string(const Block& block) {
  std::string text;
  write(text, block, 0);
  return text;
}

std::string to_string(const Program& program) {
  std::string text;
  for (const Requirement& requirement : program.requirements) {
    text += fmt::format("require {}\n", brief(requirement.condition));
  }
  for (const Storage& storage : program.temporaries) {
    text += fmt::format("global {}\n", describe(storage));
  }
  for (const Launch& launch : program.launches) {
    Symbols parameters;
    for (const Parameter& parameter : launch.parameters) {
      parameters.push_back(parameter.name);
    }
    text += fmt::format("launch {}({}) on ({}, {}, {}) groups of ({}):\n", launch.name,
                        join(parameters), brief(launch.groups[0]), brief(launch.groups[1]),
                        brief(launch.groups[2]), fmt::join(launch.group_size, ", "));
    for (const Storage& storage : launch.storage) {
      text += fmt::format("  {} {}\n", storage.read_only ? "constant" : "local", describe(storage));
    }
    write(text, launch.body, 1);
  }
  text += "host:\n";
  write(text, program.host, 1);
  return text;
}

}  // namespace treadle::lowered
