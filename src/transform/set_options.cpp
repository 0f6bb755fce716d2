#include <algorithm>
#include <array>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/settings.hpp"

namespace treadle {
namespace {

constexpr std::array<std::pair<std::string_view, bool Options::*>, 11> flags{{
    {"return_dict", &Options::return_dict},
    {"write_code", &Options::write_code},
    {"write_wrapper", &Options::write_wrapper},
    {"no_numpy", &Options::no_numpy},
    {"skip_arg_checks", &Options::skip_arg_checks},
    {"trace_assignments", &Options::trace_assignments},
    {"trace_assignment_values", &Options::trace_assignment_values},
    {"enforce_variable_access_ordered", &Options::enforce_variable_access_ordered},
    {"enforce_array_accesses_within_bounds", &Options::enforce_array_accesses_within_bounds},
    {"check_dep_resolution", &Options::check_dep_resolution},
    {"insert_gbarriers", &Options::insert_gbarriers},
}};

/// loopy's options that change only how it prints or works inside.
constexpr std::array<std::string_view, 8> without_effect{
    "annotate_inames",         "allow_terminal_colors",    "cl_exec_manage_array_events",
    "disable_global_barriers", "ignore_boostable_into",    "highlight_cl",
    "highlight_wrapper",       "disable_wrapper_highlight"};

bool is_on(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value.data)) {
    return !text->empty() && *text != "no_check" && *text != "False" && *text != "0";
  }
  return !std::holds_alternative<std::monostate>(value.data) && Convert<bool>::from(value);
}

std::vector<std::string> words_of(const Value& value) {
  std::vector<std::string> words = Convert<Strings>::from(value);
  if (!std::holds_alternative<Value::List>(value.data)) {
    words = split_outside_brackets(words.front(), ' ');
  }
  std::erase(words, "");
  return words;
}

[[noreturn]] void refuse_name(const std::string& name) {
  std::vector<std::string> valid{"build_options", "matmul_precision"};
  for (const auto& flag : flags) {
    valid.emplace_back(flag.first);
  }
  throw Error(ErrorCode::unknown_name, fmt::format("there is no option '{}'", name),
              suggest(name, valid));
}

struct Arguments {
  Value options;  ///< Text such as "write_code, no_numpy=0", or pairs.
  NamedValues values;
};

NamedValues named_values(const Value& options) {
  const auto* text = std::get_if<std::string>(&options.data);
  if (text == nullptr) {
    return Convert<std::optional<NamedValues>>::from(options).value_or(NamedValues{});
  }
  NamedValues values;
  for (const std::string& entry : split_outside_brackets(*text, ',')) {
    const std::vector<std::string> halves = split_outside_brackets(entry, '=');
    if (!entry.empty()) {
      values.emplace_back(halves[0], halves.size() > 1 ? Value{halves[1]} : Value{true});
    }
  }
  return values;
}

Kernel set_all(const Kernel& kernel, const Arguments& arguments) {
  KernelEditor editor(kernel);
  NamedValues values = named_values(arguments.options);
  append(values, arguments.values);
  for (const auto& [name, value] : values) {
    set_option(editor.settings().options, name, value);
  }
  return editor.finish();
}

const Definition<Arguments> definition{
    "set_options",
    Role::meaning,
    "Sets options, such as return_dict=True.",
    set_all,
    {{"options", &Arguments::options}, {"values", &Arguments::values, Need::keywords}}};

}  // namespace

void set_option(Options& options, const std::string& name, const Value& value) {
  const std::string_view present = name == "write_cl" ? std::string_view("write_code") : name;
  const auto* flag = std::ranges::find(flags, present, [](const auto& each) { return each.first; });
  if (flag != flags.end()) {
    options.*flag->second = is_on(value);
  } else if (name == "build_options" || name == "cl_build_options") {
    options.build_options = words_of(value);
  } else if (name == "matmul_precision") {
    const std::string precision = Convert<std::string>::from(value);
    if (precision != "plain" && precision != "split") {
      throw Error(ErrorCode::argument_value,
                  fmt::format("matmul_precision is \"plain\" or \"split\", not \"{}\"", precision));
    }
    options.matmul_precision =
        precision == "split" ? MatmulPrecision::split : MatmulPrecision::plain;
  } else if (name == "allow_fp_reordering") {
    if (!is_on(value)) {
      throw Error(ErrorCode::unsupported,
                  "Treadle may always fuse multiply-adds and regroup reductions",
                  "leave out allow_fp_reordering; parentheses are kept in any case");
    }
  } else if (name == "edit_code" || name == "edit_cl") {
    if (is_on(value)) {
      throw Error(ErrorCode::unsupported, "Treadle does not open generated code in an editor",
                  "take it from generate_code_v2, and build the edited text with Program");
    }
  } else if (std::ranges::find(without_effect, name) == without_effect.end()) {
    refuse_name(name);
  }
}

Kernel set_options(const Kernel& kernel, const NamedValues& options) {
  return definition(kernel, {{}, options});
}

Kernel set_options(const Kernel& kernel, const Options& options) {
  NamedValues values;
  for (const auto& [name, member] : flags) {
    values.emplace_back(name, Value{options.*member});
  }
  values.emplace_back("build_options", Convert<Strings>::to({options.build_options}));
  const bool is_split = options.matmul_precision == MatmulPrecision::split;
  values.emplace_back("matmul_precision", Value{std::string(is_split ? "split" : "plain")});
  return set_options(kernel, values);
}

}  // namespace treadle
