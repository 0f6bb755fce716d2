#include <limits>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {
namespace {

struct Arguments : SplitOptions {
  Symbol iname;
  std::int64_t count = 0;
};

/// The change that makes two loops of one, still without a value and constraints.
LoopChange two_loops(const Kernel& kernel, const Arguments& arguments) {
  const Loop& loop = whole_loop(kernel, arguments.iname);
  if (arguments.count < 1 || arguments.count > std::numeric_limits<std::int32_t>::max()) {
    refuse(kernel, fmt::format("loop '{}' cannot be split by {}", loop.name, arguments.count),
           "give a positive length that fits 32 bits");
  }
  if (arguments.slabs.first < 0 || arguments.slabs.second < 0) {
    refuse(kernel, "slabs cannot be negative");
  }
  const bool hands_down =
      loop.tag.kind == TagKind::sequential || loop.tag.kind == TagKind::local_auto;
  if (arguments.do_tagged_check && !hands_down && loop.tag.kind != TagKind::none) {
    refuse(kernel, fmt::format("loop '{}' is tagged {} and cannot be split", loop.name, loop.tag),
           "split it before tagging, or call untag_inames");
  }
  KernelEditor names(kernel);
  const auto part = [&](Symbol given, const char* suffix, const std::string& tag, int place) {
    const Symbol name = new_loop_name(kernel, names, given, loop.name.str() + suffix);
    const bool inherits = hands_down && tag.empty();
    return successor(loop, name, inherits ? loop.tag : resolve_tag(kernel, tag, loop.name), place);
  };
  Loop outer = part(arguments.outer_iname, "_outer", arguments.outer_tag, 0);
  Loop inner = part(arguments.inner_iname, "_inner", arguments.inner_tag, 1);
  outer.leading_slabs = arguments.slabs.first;
  outer.trailing_slabs = arguments.slabs.second;
  return {.groups = {{{loop.name}, {std::move(outer), std::move(inner)}}},
          .within = arguments.within};
}

Kernel split(const Kernel& kernel, const Arguments& arguments) {
  LoopChange change = two_loops(kernel, arguments);
  const Expr outer = variable(change.groups[0].to[0].name);
  const Expr inner = variable(change.groups[0].to[1].name);
  change.values = {{arguments.iname, simplify_index(arguments.count * outer + inner)}};
  change.constraints = {0 <= inner, inner < arguments.count};
  return change_loops(kernel, change);
}

Kernel chunk(const Kernel& kernel, const Arguments& arguments) {
  LoopChange change = two_loops(kernel, arguments);
  const Expr outer = variable(change.groups[0].to[0].name);
  const Expr inner = variable(change.groups[0].to[1].name);
  const LoopExtent extent = extent_of(kernel, arguments.iname);
  const Expr count = extent.most ? Expr(*extent.most) : extent.last - extent.first + 1;
  const Expr length = simplify_index(floor_divide(count + (arguments.count - 1), arguments.count));
  change.values = {{arguments.iname, simplify_index(length * outer + inner + extent.first)}};
  change.constraints = {0 <= outer, outer < arguments.count, 0 <= inner, inner < length};
  return change_loops(kernel, change);
}

std::vector<Definition<Arguments>::Field> fields(const char* count_name) {
  return {{"split_iname", &Arguments::iname, Need::required},
          {count_name, &Arguments::count, Need::required},
          {"outer_iname", &Arguments::outer_iname},
          {"inner_iname", &Arguments::inner_iname},
          {"outer_tag", &Arguments::outer_tag},
          {"inner_tag", &Arguments::inner_tag},
          {"slabs", &Arguments::slabs},
          {"do_tagged_check", &Arguments::do_tagged_check},
          {"within", &Arguments::within}};
}

const Definition<Arguments> split_definition{
    "split_iname", Role::schedule, "Splits a loop into an outer one and an inner one of a length.",
    split, fields("inner_length")};
const Definition<Arguments> chunk_definition{"chunk_iname", Role::schedule,
                                             "Splits a loop into a number of contiguous chunks.",
                                             chunk, fields("num_chunks")};

}  // namespace

Kernel split_iname(const Kernel& kernel, Symbol iname, std::int64_t inner_length,
                   const SplitOptions& options) {
  return split_definition(kernel, {options, iname, inner_length});
}

Kernel chunk_iname(const Kernel& kernel, Symbol iname, std::int64_t num_chunks,
                   const SplitOptions& options) {
  return chunk_definition(kernel, {options, iname, num_chunks});
}

}  // namespace treadle
