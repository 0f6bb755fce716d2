#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/stage.hpp"
#include "transform/stated_footprint.hpp"

namespace treadle {
namespace {

struct Arguments : PrefetchOptions {
  std::string var_name;
  Names sweep_inames;
  AddressSpace temporary_scope = AddressSpace::automatic;
  Value subscripts;  ///< `footprint_subscripts`: one, or a list, each as text or as a tuple.
};

std::vector<std::string> footprint_of(const Value& subscript) {
  if (const auto* text = std::get_if<std::string>(&subscript.data)) {
    const bool is_tuple = text->starts_with('(') &&
                          split_outside_brackets(*text, ',').size() == 1 &&
                          text->find(',') != std::string::npos;
    std::vector<std::string> entries =
        split_outside_brackets(is_tuple ? text->substr(1, text->rfind(')') - 1) : *text, ',');
    std::erase(entries, "");
    return entries;
  }
  std::vector<std::string> entries;
  for (const Value& entry : entries_of(subscript)) {
    const auto* text = std::get_if<std::string>(&entry.data);
    entries.push_back(text != nullptr ? *text : to_string(entry));
  }
  return entries;
}

/// The rule that stands for reading the array: `a_fetch_rule(a_dim_0) := a[a_dim_0]`.
Rule fetch_rule(const Kernel& kernel, const Variable& array, const std::string& stem,
                const Arguments& arguments) {
  Rule rule{arguments.rule_name.empty() ? Symbol(stem + "_fetch_rule") : arguments.rule_name};
  const Symbols given = arguments.storage_axes.empty() ? arguments.dim_arg_names : Names{};
  if (given.size() > array.axes.size()) {
    refuse(kernel, fmt::format("'{}' has {} axes, and there are more names for them: {}",
                               array.name, array.axes.size(), join(arguments.dim_arg_names)));
  }
  for (std::size_t k = 0; k < array.axes.size(); ++k) {
    const Symbol name = array.axes[k].name;
    const std::string usual =
        fmt::format("{}_dim_{}", stem, name.empty() ? std::to_string(k) : name.str());
    rule.parameters.push_back(k < given.size() ? given[k] : Symbol(usual));
  }
  rule.body = element_of(array.name, variables_named(rule.parameters));
  return rule;
}

Kernel prefetch(const Kernel& kernel, const Arguments& arguments) {
  StageRequest request{.swept = present_loops(kernel, arguments.sweep_inames)};
  parse_use(kernel, arguments.var_name, request);
  if (const auto* several = std::get_if<Value::List>(&arguments.subscripts.data)) {
    std::ranges::transform(*several, std::back_inserter(request.footprints), footprint_of);
  } else if (!std::holds_alternative<std::monostate>(arguments.subscripts.data)) {
    request.footprints.push_back(footprint_of(arguments.subscripts));
  }
  const Variable& array = kernel.variable(request.used);
  const std::string stem =
      request.tag.empty() ? array.name.str() : fmt::format("{}_{}", array.name, request.tag);
  request.rule = fetch_rule(kernel, array, stem, arguments);
  request.usual_temporary = stem + "_fetch";
  const bool has_space = arguments.temporary_address_space != AddressSpace::automatic;
  request.options = {
      .within = arguments.within,
      .storage_axes = arguments.storage_axes,
      .temporary_name = arguments.temporary_name,
      .precompute_inames = arguments.storage_axes.empty() ? Names{} : arguments.dim_arg_names,
      .precompute_outer_inames = arguments.fetch_outer_inames,
      .default_tag = arguments.default_tag,
      .dtype = array.dtype,
      .temporary_address_space =
          has_space ? arguments.temporary_address_space : arguments.temporary_scope,
      .compute_insn_id = arguments.prefetch_insn_id};
  return stage(kernel, std::move(request));
}

const Definition<Arguments> definition{
    "add_prefetch",
    Role::schedule,
    "Copies the part of an array that the swept loops read into a temporary, ahead of the reads.",
    prefetch,
    {{"var_name", &Arguments::var_name, Need::required},
     {"sweep_inames", &Arguments::sweep_inames},
     {"dim_arg_names", &Arguments::dim_arg_names},
     {"default_tag", &Arguments::default_tag},
     {"rule_name", &Arguments::rule_name},
     {"temporary_name", &Arguments::temporary_name},
     {"temporary_address_space", &Arguments::temporary_address_space},
     {"temporary_scope", &Arguments::temporary_scope},
     {"footprint_subscripts", &Arguments::subscripts},
     {"fetch_bounding_box", &Arguments::fetch_bounding_box},
     {"fetch_outer_inames", &Arguments::fetch_outer_inames},
     {"prefetch_insn_id", &Arguments::prefetch_insn_id},
     {"within", &Arguments::within},
     {"storage_axes", &Arguments::storage_axes}}};

}  // namespace

Kernel add_prefetch(const Kernel& kernel, const std::string& var_name, const Names& sweep_inames,
                    const PrefetchOptions& options) {
  Arguments arguments{options, var_name, sweep_inames};
  if (!options.footprint_subscripts.empty()) {
    arguments.subscripts = Convert<Strings>::to({options.footprint_subscripts});
  }
  return definition(kernel, arguments);
}

}  // namespace treadle
