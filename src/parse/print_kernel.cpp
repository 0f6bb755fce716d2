#include <algorithm>
#include <utility>

#include "parse/kernel_text.hpp"
#include "support/format.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/parse/variables.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

std::string describe(const Variable& variable) {
  std::string text = fmt::format("{}: {}", variable.name,
                                 variable.dtype.known() ? to_string(variable.dtype) : "auto");
  Exprs extents;
  for (const Axis& axis : variable.axes) {
    extents.push_back(axis.extent);
  }
  if (!extents.empty() || variable.kind == VariableKind::array) {
    text += fmt::format("[{}]", fmt::join(extents, ", "));
  }
  const auto add_if = [&](bool condition, std::string_view trait) {
    text.append(condition ? ", " : "").append(condition ? trait : "");
  };
  const std::string tags = axis_tags_of(variable);
  add_if(tags.find_first_not_of("c, ") != std::string::npos, "axes (" + tags + ")");
  add_if(variable.kind == VariableKind::constant_array, "constant");
  add_if(variable.kind == VariableKind::image, "image");
  add_if(variable.address_space == AddressSpace::private_, "private");
  add_if(variable.address_space == AddressSpace::local, "local");
  add_if(variable.address_space == AddressSpace::global, "global");
  add_if(variable.for_atomic, "atomic");
  add_if(variable.any_offset, "any offset");
  add_if(!variable.offset.null(), "offset " + to_string(variable.offset));
  add_if(static_cast<bool>(variable.initializer), "initialized");
  add_if(!variable.base_storage.empty(), "stored in " + variable.base_storage.str());
  return text;
}

std::string describe(const Statement& statement) {
  std::string text = fmt::format("{}  {{id={}", summary(statement), statement.id);
  const auto add = [&](std::string_view key, const auto& values) {
    text += values.empty() ? "" : fmt::format(", {}={}", key, fmt::join(values, ":"));
  };
  add("dep", statement.depends_on);
  add("if", statement.predicates);
  add("tags", statement.tags);
  add("groups", statement.groups);
  add("conflicts", statement.conflicts);
  return text + (statement.atomic ? ", atomic}" : "}");
}

/// The statements in order, with neighbours that share loops in one block.
std::vector<std::string> statement_lines(const Kernel& kernel) {
  std::vector<std::string> lines;
  std::vector<Symbols> blocks;
  const auto add = [&](const std::string& line) {
    lines.push_back(std::string(2 * blocks.size(), ' ') + line);
  };
  const auto close_to = [&](std::size_t depth) {
    while (blocks.size() > depth) {
      blocks.pop_back();
      add("end");
    }
  };
  for (const Statement* statement : kernel.statements()) {
    Symbols rest = statement->within;
    const auto is_inside = [&](Symbol iname) { return contains(rest, iname); };
    std::size_t depth = 0;
    for (; depth < blocks.size() && std::ranges::all_of(blocks[depth], is_inside); ++depth) {
      std::erase_if(rest, [&](Symbol iname) { return contains(blocks[depth], iname); });
    }
    close_to(depth);
    if (!rest.empty()) {
      add("for " + join(rest));
      blocks.push_back(rest);
    }
    add(describe(*statement));
  }
  close_to(0);
  return lines;
}

}  // namespace

std::string to_string(const Kernel& kernel) {
  std::string text = fmt::format("kernel {}\n", kernel.name());
  std::vector<std::string> lines;
  const auto close_section = [&](std::string_view name) {
    text += lines.empty() ? "" : fmt::format("{}:\n  {}\n", name, fmt::join(lines, "\n  "));
    lines.clear();
  };
  for (const bool arguments : {true, false}) {
    for (const Variable* variable : kernel.variables()) {
      if (variable->is_argument() == arguments) {
        lines.push_back(describe(*variable));
      }
    }
    close_section(arguments ? "arguments" : "temporaries");
  }
  for (const Domain* domain : kernel.domains()) {
    lines.push_back(to_string(*domain));
  }
  close_section("domains");
  for (const Expr& assumption : kernel.settings().assumptions) {
    lines.push_back(to_string(assumption));
  }
  close_section("assumptions");
  for (const Loop* loop : kernel.loops()) {
    if (loop->tag != Tag{}) {
      lines.push_back(fmt::format("{}: {}", loop->name, loop->tag));
    }
  }
  close_section("loop tags");
  for (const Rule* rule : kernel.rules()) {
    lines.push_back(to_string(*rule));
  }
  close_section("rules");
  lines = statement_lines(kernel);
  close_section("statements");
  for (const auto& callee : kernel.settings().callees) {
    text += "\n" + to_string(*callee) + "\n";
  }
  text.pop_back();
  return text;
}

}  // namespace treadle
