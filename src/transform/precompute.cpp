#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/rule_uses.hpp"
#include "transform/stage.hpp"

namespace treadle {
namespace {

struct Arguments : PrecomputeOptions {
  Strings uses;
  Names sweep_inames;
};

Kernel compute_ahead(const Kernel& kernel, const Arguments& arguments) {
  StageRequest request{.swept = present_loops(kernel, arguments.sweep_inames),
                       .options = arguments};  // NOLINT(*-slicing)
  for (const std::string& text : arguments.uses) {
    for (const std::string& use : split_outside_brackets(text, ',')) {
      parse_use(kernel, use, request);
    }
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
