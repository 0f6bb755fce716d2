#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "support/format.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

/// Whether Python reads its spelling as the same value.
bool is_literal(const Value& value) {
  if (const auto* list = std::get_if<Value::List>(&value.data)) {
    return std::ranges::all_of(*list, is_literal);
  }
  if (const auto* number = std::get_if<double>(&value.data)) {
    return std::isfinite(*number);
  }
  return !std::holds_alternative<HostArray>(value.data) &&
         !std::holds_alternative<std::shared_ptr<const Kernel>>(value.data);
}

bool is_literal_call(const Step& step) {
  return std::ranges::all_of(step.positional, is_literal) &&
         std::ranges::all_of(step.keywords, [](const auto& k) { return is_literal(k.second); });
}

std::string in_triple_quotes(std::string_view text) {
  std::string result = "\"\"\"\\\n";
  for (std::size_t k = 0; k < text.size(); ++k) {
    result += text[k] == '\\' || text.substr(k).starts_with("\"\"\"") ? "\\" : "";
    result += text[k];
  }
  return result + "\"\"\"";
}

/// The keywords that are a kernel's own names may be reserved in Python, so they go in a
/// dictionary.
std::string call_text(const Step& step, std::string_view kernel,
                      const std::vector<Signature>& signatures) {
  const auto& parameters = std::ranges::find(signatures, step.name, &Signature::name)->parameters;
  std::vector<std::string> arguments{std::string(kernel)};
  std::vector<std::string> collected;
  for (const Value& value : step.positional) {
    arguments.push_back(to_string(value));
  }
  for (const auto& [name, value] : step.keywords) {
    if (std::ranges::count(parameters, name, &Signature::Parameter::name) > 0) {
      arguments.push_back(name + "=" + to_string(value));
    } else {
      collected.push_back(to_string(Value{name}) + ": " + to_string(value));
    }
  }
  if (!collected.empty()) {
    arguments.push_back(fmt::format("**{{{}}}", fmt::join(collected, ", ")));
  }
  return fmt::format("tr.{}({})", step.name, fmt::join(arguments, ", "));
}

}  // namespace

std::string to_python_text(const Kernel& kernel, std::string_view variable) {
  const std::vector<Step> steps = kernel.steps();
  // Arrays and kernels keep every bit in a kernel file, so steps stay there up to the last such.
  const auto first_line = std::find_if_not(steps.rbegin(), steps.rend(), is_literal_call).base();
  std::string file = canonical_text(kernel.base());
  if (first_line != steps.begin()) {
    file += "schedule:\n" + to_file_text(std::vector<Step>(steps.begin(), first_line));
  }
  std::string text = fmt::format("import treadle as tr\n\n{} = tr.parse_kernel_file({})\n",
                                 variable, in_triple_quotes(file));
  const std::vector<Signature> signatures = transformations();
  for (auto step = first_line; step != steps.end(); ++step) {
    text += fmt::format("{} = {}\n", variable, call_text(*step, variable, signatures));
  }
  return text;
}

}  // namespace treadle
