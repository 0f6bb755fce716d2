#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/reductions.hpp"

namespace treadle {
namespace {

enum class Direction : std::uint8_t { inward, outward };

struct Arguments {
  Names inames;
  std::string within;
};

Expr with_loops(const Expr& reduction, Symbols inames, Exprs operands) {
  ExprNode node = *reduction;
  node.inames = std::move(inames);
  node.operands = std::move(operands);
  return Expr(std::move(node));
}

Expr split_node(const Expr& node, const Symbols& chosen, Direction direction) {
  if (!node.is(Op::reduce)) {
    return node;
  }
  Symbols outer;
  Symbols inner;
  for (const Symbol iname : node->inames) {
    (contains(chosen, iname) == (direction == Direction::outward) ? outer : inner).push_back(iname);
  }
  if (outer.empty() || inner.empty()) {
    return node;
  }
  if (node->name.str().starts_with("segmented") &&
      !std::equal(outer.begin(), outer.end(), node->inames.begin())) {
    throw Error(ErrorCode::transform,
                fmt::format("'{}' depends on the order of its elements, which moving '{}' changes",
                            node->name, join(chosen)),
                "split it so that its loops keep their order");
  }
  return with_loops(node, outer, {with_loops(node, inner, node->operands)});
}

template <Direction direction>
Kernel split(const Kernel& kernel, const Arguments& arguments) {
  const Symbols chosen = present_loops(kernel, arguments.inames);
  const auto split_all = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) { return split_node(node, chosen, direction); });
  };
  KernelEditor editor(kernel);
  for (const Statement* statement : matching(kernel, arguments.within)) {
    if (!bound_inames(*statement).empty()) {
      editor.set(map_expressions(*statement, split_all));
    }
  }
  for (const Rule* rule : kernel.rules()) {
    editor.set(Rule{rule->name, rule->parameters, split_all(rule->body)});
  }
  return editor.finish();
}

const Definition<Arguments> inward{
    "split_reduction_inward",
    Role::schedule,
    "Makes a reduction over some of a reduction's loops, inside one over the rest.",
    split<Direction::inward>,
    {{"inames", &Arguments::inames, Need::required}, {"within", &Arguments::within}}};

const Definition<Arguments> outward{
    "split_reduction_outward",
    Role::schedule,
    "Makes a reduction over some of a reduction's loops, around one over the rest.",
    split<Direction::outward>,
    {{"inames", &Arguments::inames, Need::required}, {"within", &Arguments::within}}};

}  // namespace

Kernel split_reduction_inward(const Kernel& kernel, const Names& inames,
                              const std::string& within) {
  return inward(kernel, {inames, within});
}

Kernel split_reduction_outward(const Kernel& kernel, const Names& inames,
                               const std::string& within) {
  return outward(kernel, {inames, within});
}

}  // namespace treadle
