#include <algorithm>
#include <array>
#include <utility>

#include "parse/declarations.hpp"
#include "parse/text.hpp"
#include "support/format.hpp"
#include "transform/convert.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"

namespace treadle {
namespace {

using Texts = std::vector<std::string>;

constexpr auto language_names =
    std::to_array<std::string_view>({"opencl", "cuda", "c", "executable_c"});

template <auto Member>
void set_field(KernelOptions& options, const Value& value) {
  auto& field = options.*Member;
  field = Convert<std::remove_reference_t<decltype(field)>>::from(value);
}

/// A list, or one text whose entries `separator` parts.
Texts texts_from(const Value& value, char separator) {
  const auto* text = std::get_if<std::string>(&value.data);
  if (text == nullptr) {
    return Convert<Texts>::from(value);
  }
  const std::vector<std::string_view> parts = split_list(*text, separator);
  return {parts.begin(), parts.end()};
}

void set_target(KernelOptions& options, const Value& value) {
  const std::string name = Convert<std::string>::from(value);
  const auto* found = std::ranges::find(language_names, name);
  if (found == language_names.end()) {
    throw Error(ErrorCode::unknown_name, fmt::format("there is no target '{}'", name),
                suggest(name, Texts(language_names.begin(), language_names.end())));
  }
  options.target = static_cast<Language>(found - language_names.begin());
}

/// Each is text, or loopy's pair of a key to sort by and text.
void set_preambles(KernelOptions& options, const Value& value) {
  const auto* entries = std::get_if<Value::List>(&value.data);
  std::vector<std::pair<std::string, std::string>> keyed;
  for (const Value& entry : entries != nullptr ? *entries : Value::List{value}) {
    const auto* pair = std::get_if<Value::List>(&entry.data);
    keyed.emplace_back(pair != nullptr ? to_string(entries_of(entry, 2)[0]) : "",
                       Convert<std::string>::from(pair != nullptr ? pair->back() : entry));
  }
  std::ranges::stable_sort(keyed, {}, [](const auto& entry) { return entry.first; });
  options.preambles.clear();
  for (auto& [key, text] : keyed) {
    options.preambles.push_back(std::move(text));
  }
}

void set_default_order(KernelOptions& options, const Value& value) {
  const Step declaration{"GlobalArg", {{"default_order"}, {}, {"1"}}, {{"order", value}}};
  const bool is_column_major = declared_variable(declaration, Order::row_major).axes[0].level == 0;
  options.default_order = is_column_major ? Order::column_major : Order::row_major;
}

void set_default_offset(KernelOptions& options, const Value& value) {
  const std::string text = to_string(value);
  if (text != "0" && text != "\"auto\"") {
    throw Error(ErrorCode::argument_value, "default_offset is 0 or auto, not " + text);
  }
  options.any_offset = text != "0";
}

struct Keyword {
  std::string_view name;
  void (*set)(KernelOptions&, const Value&);
};

constexpr auto keywords = std::to_array<Keyword>({
    {"name", set_field<&KernelOptions::name>},
    {"assumptions", set_field<&KernelOptions::assumptions>},
    {"infer_arguments", set_field<&KernelOptions::infer_arguments>},
    {"argument_order", set_field<&KernelOptions::argument_order>},
    {"seq_dependencies", set_field<&KernelOptions::seq_dependencies>},
    {"fixed_parameters", set_field<&KernelOptions::fixed_parameters>},
    {"loop_priority", set_field<&KernelOptions::loop_priority>},
    {"index_dtype", set_field<&KernelOptions::index_dtype>},
    {"is_callee", set_field<&KernelOptions::is_callee>},
    {"default_order", set_default_order},
    {"default_offset", set_default_offset},
    {"target", set_target},
    {"preambles", set_preambles},
    {"silenced_warnings",
     [](KernelOptions& o, const Value& v) { o.silenced_warnings = texts_from(v, ';'); }},
    {"tags", [](KernelOptions& o, const Value& v) { o.tags = texts_from(v, ','); }},
    {"options",
     [](KernelOptions& o, const Value& v) {
       o.options = apply_step(set_options(Kernel(), o.options), {"set_options", {v}}).options();
     }},
});

}  // namespace

std::string_view to_string(Language language) {
  return language_names[static_cast<std::size_t>(language)];
}

void set_kernel_option(KernelOptions& options, const std::string& name, const Value& value) {
  const auto* keyword = std::ranges::find(keywords, name, &Keyword::name);
  if (keyword != keywords.end()) {
    if (!std::holds_alternative<std::monostate>(value.data)) {
      keyword->set(options, value);
    }
    return;
  }
  try {
    set_option(options.options, name, value);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unknown_name) {
      throw;
    }
    Texts valid;
    for (const Keyword& each : keywords) {
      valid.emplace_back(each.name);
    }
    for (const auto& option : keywords_of(Options{})) {
      valid.push_back(option.first);
    }
    throw Error(ErrorCode::unknown_name, error.diagnostic().message, suggest(name, valid));
  }
}

NamedValues keywords_of(const Options& options) {
  // The step that sets them all has each by name.
  return set_options(Kernel(), options).steps().front().keywords;
}

NamedValues keywords_of(const Settings& settings) {
  static const NamedValues defaults = keywords_of(Options{});
  NamedValues values;
  const NamedValues options = keywords_of(settings.options);
  for (std::size_t k = 0; k < options.size(); ++k) {
    if (to_string(options[k].second) != to_string(defaults[k].second)) {
      values.push_back(options[k]);
    }
  }
  const Settings plain;
  const auto add = [&]<class T>(const char* name, T Settings::* member) {
    if (settings.*member != plain.*member) {
      values.emplace_back(name, Convert<T>::to(settings.*member));
    }
  };
  if (settings.target != plain.target) {
    values.emplace_back("target", Value{std::string(to_string(settings.target))});
  }
  add("index_dtype", &Settings::index_dtype);
  add("silenced_warnings", &Settings::silenced_warnings);
  add("preambles", &Settings::preambles);
  add("tags", &Settings::tags);
  add("is_callee", &Settings::is_callee);
  return values;
}

}  // namespace treadle
