#include "treadle/transform/registry.hpp"

#include <algorithm>
#include <map>

#include "support/format.hpp"
#include "support/overloaded.hpp"
#include "transform/definition.hpp"
#include "transform/reach_callees.hpp"
#include "transform/second_pass.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

using Registry = std::map<std::string, const Transformation*, std::less<>>;

Registry& registry() {
  static Registry all;
  return all;
}

thread_local const Step* running = nullptr;

const Transformation& find(const std::string& name) {
  if (const auto found = registry().find(name); found != registry().end()) {
    return *found->second;
  }
  std::vector<std::string> valid;
  for (const auto& entry : registry()) {
    valid.push_back(entry.first);
  }
  throw Error(ErrorCode::unknown_name, fmt::format("there is no transformation '{}'", name),
              suggest(name, valid));
}

bool same(const Value& a, const Value& b) {
  const auto compare = [&]<class T>(const T& content) {
    if constexpr (std::is_same_v<T, Value::List>) {
      return std::ranges::equal(content, std::get<T>(b.data), same);
    } else {
      return content == std::get<T>(b.data);
    }
  };
  return a.data.index() == b.data.index() && std::visit(compare, a.data);
}

[[noreturn]] void refuse_call(const Step& step, std::string_view fault, std::string help = {}) {
  throw Error(ErrorCode::argument_type, fmt::format("{}() {}", step.name, fault), std::move(help));
}

/// Python's rules for matching arguments to parameters.
std::vector<std::optional<Value>> match_arguments(const Signature& signature, const Step& step) {
  const auto& parameters = signature.parameters;
  const auto collector =
      std::ranges::find(parameters, true, &Signature::Parameter::collects_keywords);
  if (std::ssize(step.positional) > std::ssize(parameters)) {
    refuse_call(step,
                fmt::format("takes at most {} arguments after the kernel", parameters.size()));
  }
  std::vector<std::optional<Value>> values(step.positional.begin(), step.positional.end());
  values.resize(parameters.size());
  for (const auto& [name, value] : step.keywords) {
    const auto named = std::ranges::find(parameters, name, &Signature::Parameter::name);
    if (named != parameters.end() && named != collector) {
      auto& slot = values[static_cast<std::size_t>(named - parameters.begin())];
      if (slot) {
        refuse_call(step, fmt::format("got two values for '{}'", name));
      }
      slot = value;
    } else if (collector != parameters.end()) {
      auto& slot = values[static_cast<std::size_t>(collector - parameters.begin())];
      Value::List pairs = slot ? entries_of(*slot) : Value::List{};
      pairs.push_back({Value::List{{name}, value}});
      slot = Value{std::move(pairs)};
    } else {
      std::vector<std::string> valid(parameters.size());
      std::ranges::transform(parameters, valid.begin(), &Signature::Parameter::name);
      refuse_call(step, fmt::format("has no parameter '{}'", name), suggest(name, valid));
    }
  }
  for (std::size_t k = 0; k < parameters.size(); ++k) {
    std::optional<Value>& value = values[k];
    if (!parameters[k].default_value) {
      if (!value) {
        refuse_call(step, fmt::format("needs '{}'", parameters[k].name));
      }
    } else if (value && std::holds_alternative<std::monostate>(value->data)) {
      value.reset();
    }
  }
  return values;
}

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      result += {'\\', c};
    } else if (c == '\n') {
      result += "\\n";
    } else if (static_cast<unsigned char>(c) < ' ') {
      result += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result + '"';
}

}  // namespace

Transformation::Transformation(Signature signature) : signature_(std::move(signature)) {
  registry().emplace(signature_.name, this);
}

Kernel Transformation::run(const Kernel& kernel, std::vector<Value> values,
                           const std::function<Kernel()>& body) const {
  Step step{signature_.name};
  for (std::size_t k = 0; k < values.size(); ++k) {
    const Signature::Parameter& parameter = signature_.parameters[k];
    if (parameter.collects_keywords) {
      for (const Value& pair : entries_of(values[k])) {
        const Value::List& entry = entries_of(pair, 2);
        step.keywords.emplace_back(Convert<std::string>::from(entry[0]), entry[1]);
      }
    } else if (!parameter.default_value && step.positional.size() == k) {
      step.positional.push_back(std::move(values[k]));
    } else if (!parameter.default_value || !same(values[k], *parameter.default_value)) {
      step.keywords.emplace_back(parameter.name, std::move(values[k]));
    }
  }
  struct Restore {
    const Step* outer = running;
    ~Restore() { running = outer; }
  };
  const Restore restore;
  const bool reaches_callees = running == nullptr && !kernel.settings().callees.empty();
  running = running != nullptr ? running : &step;
  const Kernel result =
      reaches_callees ? apply_with_callees(kernel, step, signature_.role, body) : body();
  return result.recorded_as(kernel, std::move(step));
}

void Transformation::converting(std::size_t parameter, const std::function<void()>& convert) const {
  try {
    convert();
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    diagnostic.message = fmt::format("{}(), argument '{}': {}", signature_.name,
                                     signature_.parameters[parameter].name, diagnostic.message);
    throw Error(std::move(diagnostic));
  }
}

std::string current_step() { return running != nullptr ? to_string(*running) : std::string(); }

std::vector<Signature> transformations() {
  std::vector<Signature> signatures;
  for (const auto& entry : registry()) {
    signatures.push_back(entry.second->signature());
  }
  return signatures;
}

Kernel apply_step(const Kernel& kernel, const Step& step) {
  const Transformation& transformation = find(step.name);
  return transformation.apply(kernel, match_arguments(transformation.signature(), step));
}

Kernel without_schedule(const Kernel& kernel) {
  const std::vector<Step> steps = kernel.steps();
  const auto is_schedule = [](const Step& step) {
    return find(step.name).signature().role == Role::schedule;
  };
  if (std::ranges::none_of(steps, is_schedule)) {
    return kernel;
  }
  Kernel plain = kernel.base();
  for (const Step& step : steps) {
    try {
      plain = is_schedule(step) ? with_meaning_of(plain, step) : apply_step(plain, step);
    } catch (const Error& error) {
      // A step about a loop or a statement that the schedule made is part of the schedule.
      if (error.code() != ErrorCode::unknown_name && error.code() != ErrorCode::transform) {
        throw;
      }
    }
  }
  return plain;
}

std::string to_string(const Value& value) {
  return std::visit(Overloaded{[](std::monostate) -> std::string { return "None"; },
                               [](bool flag) -> std::string { return flag ? "True" : "False"; },
                               [](std::int64_t number) { return fmt::to_string(number); },
                               [](double number) { return to_string(real(number)); },
                               [](const std::string& text) { return in_quotes(text); },
                               [](const Value::List& list) {
                                 std::vector<std::string> entries(list.size());
                                 std::ranges::transform(list, entries.begin(),
                                                        [](auto& v) { return to_string(v); });
                                 return fmt::format("[{}]", fmt::join(entries, ", "));
                               },
                               [](const HostArray& array) {
                                 return fmt::format("<{} array of shape ({})>", array.dtype(),
                                                    fmt::join(array.shape(), ", "));
                               },
                               [](const std::shared_ptr<const Kernel>& kernel) {
                                 return fmt::format("<kernel '{}'>", kernel->name());
                               }},
                    value.data);
}

std::string to_string(const Step& step) {
  std::vector<std::string> arguments;
  arguments.reserve(step.positional.size() + step.keywords.size());
  for (const Value& value : step.positional) {
    arguments.push_back(to_string(value));
  }
  for (const auto& [name, value] : step.keywords) {
    arguments.push_back(name + "=" + to_string(value));
  }
  return fmt::format("{}({})", step.name, fmt::join(arguments, ", "));
}

}  // namespace treadle
