#include <algorithm>
#include <limits>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

struct Arguments : JoinOptions {
  Names inames;
};

Kernel join_loops(const Kernel& kernel, const Arguments& arguments) {
  const Symbols inames = present_loops(kernel, arguments.inames);
  if (inames.empty()) {
    refuse(kernel, "there are no loops to join");
  }
  expect_affine(kernel, inames);
  KernelEditor names(kernel);
  const Symbol name = new_loop_name(kernel, names, arguments.new_iname, join(inames, "_and_"));
  const Loop& first = kernel.loop(inames.front());
  const bool is_automatic = std::ranges::all_of(
      inames, [&](Symbol iname) { return kernel.loop(iname).tag.kind == TagKind::local_auto; });
  const Tag tag = is_automatic && arguments.tag.empty()
                      ? first.tag
                      : resolve_tag(kernel, arguments.tag, first.name);
  LoopChange change{.groups = {{inames, {successor(first, name, tag)}}},
                    .within = arguments.within};

  const Expr joined = variable(name);
  std::int64_t stride = 1;
  const auto quotient = [&] { return stride == 1 ? joined : floor_divide(joined, stride); };
  for (std::size_t k = inames.size() - 1; k > 0; --k) {
    const LoopExtent extent = extent_of(kernel, inames[k]);
    if (!extent.most || *extent.most > std::numeric_limits<std::int32_t>::max() / stride) {
      refuse(kernel, fmt::format("loop '{}' has no small constant bound on its length", inames[k]),
             "list it first, split it, or fix its size with fix_parameters");
    }
    const std::int64_t length = std::max<std::int64_t>(*extent.most, 1);
    change.values[inames[k]] = simplify_index(quotient() % length + extent.first);
    stride *= length;
  }
  const LoopExtent outer = extent_of(kernel, first.name);
  change.values[first.name] = simplify_index(quotient() + outer.first);
  const Expr count = outer.most ? Expr(*outer.most) : outer.last - outer.first + 1;
  change.constraints = {0 <= joined, joined < simplify_index(stride * count)};
  return change_loops(kernel, change);
}

const Definition<Arguments> definition{"join_inames",
                                       Role::schedule,
                                       "Makes one loop of several, the last varying fastest.",
                                       join_loops,
                                       {{"inames", &Arguments::inames, Need::required},
                                        {"new_iname", &Arguments::new_iname},
                                        {"tag", &Arguments::tag},
                                        {"within", &Arguments::within}}};

}  // namespace

Kernel join_inames(const Kernel& kernel, const Names& inames, const JoinOptions& options) {
  return definition(kernel, {options, inames});
}

}  // namespace treadle
