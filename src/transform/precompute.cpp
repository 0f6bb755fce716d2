#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "transform/stage.hpp"
#include "transform/stated_footprint.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments : PrecomputeOptions {
  Strings uses;
  Names sweep_inames;
};

/// Makes `iname` a parameter of the rules inside `outer` that name it, so that the fill can use
/// them at other values and they remain there to be precomputed in turn.
Kernel with_parameter(const Kernel& kernel, Symbol outer, Symbol iname) {
  const Symbols naming = rules_naming(kernel, {iname});
  Symbols inner = naming;
  std::erase_if(inner, [&](Symbol name) {
    const Rule& rule = kernel.rule(name);
    return !contains(rules_naming(kernel, {name}), outer) ||
           !contains(free_names(expand_rules(kernel, rule.body)), iname);
  });
  const auto hides_it = [&](Symbol name) { return contains(kernel.rule(name).parameters, iname); };
  if (inner.empty() || std::ranges::any_of(naming, hides_it)) {
    return kernel;
  }
  const auto extended = [&](const Expr& node) {
    if (!node.is(Op::call) || !contains(inner, node->name)) {
      return node;
    }
    Exprs operands = node->operands;
    operands.push_back(variable(iname));
    return with_operands(node, std::move(operands));
  };
  KernelEditor editor(kernel);
  map_users(kernel, editor, inner, [&](const Expr& expr) { return rewrite(expr, extended); });
  for (const Symbol name : inner) {
    Rule rule = editor.finish().rule(name);
    rule.parameters.push_back(iname);
    editor.set(std::move(rule));
  }
  return editor.finish();
}

Kernel compute_ahead(const Kernel& given, const Arguments& arguments) {
  Kernel kernel = given;
  StageRequest request{.swept = present_loops(kernel, arguments.sweep_inames),
                       .options = arguments};  // NOLINT(*-slicing)
  for (const std::string& text : arguments.uses) {
    for (const std::string& use : split_outside_brackets(text, ',')) {
      parse_use(kernel, use, request);
    }
  }
  for (const Symbol iname : request.swept) {
    kernel = with_parameter(kernel, request.used, iname);
  }
  request.rule = kernel.rule(request.used);
  request.usual_temporary = request.used;
  if (!request.tag.empty()) {
    request.rule.name = fmt::format("{}_{}", request.used, request.tag);
    request.usual_temporary = request.rule.name;
  }
  return without_unused_rules(stage(kernel, request), {request.used});
}

const Definition<Arguments> definition{
    "precompute",
    Role::schedule,
    "Computes a rule's values ahead of their uses, into a temporary that spans the swept loops.",
    compute_ahead,
    {{"subst_use", &Arguments::uses, Need::required},
     {"sweep_inames", &Arguments::sweep_inames},
     {"within", &Arguments::within},
     {"storage_axes", &Arguments::storage_axes},
     {"temporary_name", &Arguments::temporary_name},
     {"precompute_inames", &Arguments::precompute_inames},
     {"precompute_outer_inames", &Arguments::precompute_outer_inames},
     {"storage_axis_to_tag", &Arguments::storage_axis_to_tag},
     {"default_tag", &Arguments::default_tag},
     {"dtype", &Arguments::dtype},
     {"fetch_bounding_box", &Arguments::fetch_bounding_box},
     {"temporary_address_space", &Arguments::temporary_address_space},
     {"compute_insn_id", &Arguments::compute_insn_id}}};

}  // namespace

Kernel precompute(const Kernel& kernel, const std::string& subst_use, const Names& sweep_inames,
                  const PrecomputeOptions& options) {
  return definition(kernel, {options, Strings{{subst_use}}, sweep_inames});
}

}  // namespace treadle
