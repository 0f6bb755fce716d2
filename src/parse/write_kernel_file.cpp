#include <algorithm>
#include <mutex>

#include "parse/attributes.hpp"
#include "parse/declarations.hpp"
#include "parse/inference.hpp"
#include "parse/kernel_text.hpp"
#include "parse/values.hpp"
#include "support/format.hpp"
#include "transform/convert.hpp"
#include "treadle/io/file.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

template <class Items, class Show>
void add_section(std::string& text, std::string_view name, const Items& items, const Show& show) {
  if (!items.empty()) {
    text.append(name).append(":\n");
  }
  for (const auto& item : items) {
    text.append("    ").append(show(item)).append("\n");
  }
}

Step record_of(const Kernel& kernel, Symbol name) {
  const Loop* loop = kernel.find_loop(name);
  if (loop == nullptr) {
    return {"former", {{name.str()}, Convert<Names>::to(kernel.parts_of(name))}};
  }
  Step call{"loop", {{name.str()}}};
  if (loop->tag != Tag{}) {
    call.keywords.emplace_back("tag", Value{to_string(loop->tag)});
  }
  if (loop->leading_slabs != 0 || loop->trailing_slabs != 0) {
    call.keywords.emplace_back(
        "slabs", Convert<std::vector<int>>::to({loop->leading_slabs, loop->trailing_slabs}));
  }
  if (!loop->root.empty() || !loop->path.empty()) {
    call.keywords.emplace_back("root", Value{loop->root.str()});
    call.keywords.emplace_back("path", Convert<std::vector<int>>::to(loop->path));
  }
  return call;
}

/// None if the domains alone give the same loops.
std::vector<Step> loop_records(const Kernel& kernel) {
  const Symbols names = named_loops(kernel);
  std::vector<Step> records;
  bool are_needed = false;
  for (const Symbol name : names) {
    records.push_back(record_of(kernel, name));
    are_needed = are_needed || !records.back().keywords.empty();
  }
  Symbols listed;
  for (const Domain* domain : kernel.domains()) {
    listed.insert(listed.end(), domain->inames.begin(), domain->inames.end());
    are_needed = are_needed || (domain->inames.size() > 1 && independent_parts(*domain).size() > 1);
  }
  return are_needed || listed != names ? records : std::vector<Step>{};
}

struct Digest {
  std::once_flag computed;
  std::uint64_t value = 0;
};

}  // namespace

std::string to_string(const Domain& domain) {
  std::string text;
  const Expr* previous = nullptr;
  for (const Expr& constraint : domain.constraints) {
    const std::string whole = to_string(constraint);
    const bool chains = previous != nullptr && is_comparison(constraint->op) &&
                        previous->operand(1).is(Op::variable) &&
                        previous->operand(1) == constraint.operand(0);
    text += chains ? whole.substr(previous->operand(1)->name.str().size())
                   : (text.empty() ? ": " : " and ") + whole;
    previous = is_comparison(constraint->op) ? &constraint : nullptr;
  }
  return fmt::format("{{[{}]{}}}", join(domain.inames), text);
}

std::string to_string(const Rule& rule) {
  // In a rule, `min(i, e)` could be read as a reduction.
  const Expr body = rewrite(rule.body, [](const Expr& node) {
    const bool is_extremum = node.is(Op::minimum) || node.is(Op::maximum);
    return is_extremum ? call(node.is(Op::minimum) ? "minimum" : "maximum", node->operands) : node;
  });
  return fmt::format("{}({}) := {}", rule.name, join(rule.parameters), body);
}

std::string canonical_text(const Kernel& kernel) {
  const Settings& settings = kernel.settings();
  std::string text = fmt::format("treadle {}\nname: {}\n", kernel_file_version, settings.name);
  const auto pointee = [](const auto* item) { return to_string(*item); };
  add_section(text, "options", keywords_of(settings),
              [](const auto& option) { return option.first + "=" + full_text(option.second); });
  add_section(text, "domains", kernel.domains(), pointee);
  add_section(text, "assumptions", settings.assumptions,
              [](const Expr& each) { return to_string(each); });
  add_section(text, "loops", loop_records(kernel),
              [](const Step& record) { return full_text(record); });
  add_section(text, "nesting", kernel.nestings(), [](const Nesting& nesting) {
    return fmt::format("{} {}", nesting_sources[static_cast<std::size_t>(nesting.source)],
                       join(nesting.inames));
  });
  add_section(text, "arguments", kernel.variables(),
              [](const Variable* each) { return full_text(declaration_of(*each)); });
  add_section(text, "functions", settings.functions,
              [](const UserFunction& each) { return full_text(declaration_of(each)); });
  add_section(text, "callees", settings.callees, [](const std::shared_ptr<const Kernel>& callee) {
    return fmt::format("kernel({})", to_string(Value{canonical_text(*callee)}));
  });
  std::vector<std::string> lines(kernel.rules().size());
  std::ranges::transform(kernel.rules(), lines.begin(), pointee);
  for (const Statement* statement : kernel.statements()) {
    lines.push_back(summary(*statement) + "  " + attributes_text(*statement));
  }
  add_section(text, "statements", lines, std::identity{});
  return text;
}

std::string to_file_text(const std::vector<Step>& steps) {
  std::string text;
  for (const Step& step : steps) {
    text.append(full_text(step)).append("\n");
  }
  return text;
}

std::string to_file_text(const KernelFile& file) {
  std::string text = canonical_text(file.kernel.base());
  add_section(text, "defaults", file.defaults,
              [](const auto& each) { return fmt::format("{} = {}", each.first, each.second); });
  add_section(text, "schedule", file.kernel.steps(),
              [](const Step& step) { return full_text(step); });
  return text;
}

void write_kernel_file(const std::filesystem::path& path, const KernelFile& file) {
  write_file(path, {to_file_text(file)});
}

std::uint64_t hash_of(const Kernel& kernel) {
  auto& digest = kernel.attachment<Digest>();
  std::call_once(digest.computed,
                 [&] { digest.value = std::hash<std::string>{}(canonical_text(kernel)); });
  return digest.value;
}

bool operator==(const Kernel& a, const Kernel& b) {
  const bool are_copies = &a.attachment<Digest>() == &b.attachment<Digest>();
  return are_copies || (hash_of(a) == hash_of(b) && canonical_text(a) == canonical_text(b));
}

}  // namespace treadle
