#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/products.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol iname;
  std::int64_t parts = 0;
};

/// The statement that sets to zero the one accumulator whose value outlasts the loop.
const Statement& start_of_sum(const Kernel& kernel, Symbol iname) {
  const auto is_outside = [&](const Statement* statement) {
    return !contains(statement->within, iname);
  };
  const Statement* start = nullptr;
  for (const Statement* user : kernel.users_of(iname)) {
    for (const Symbol name : written_names(*user)) {
      const Variable& written = kernel.variable(name);
      if (!written.is_argument() && std::ranges::none_of(kernel.users_of(name), is_outside) &&
          (user->derived || written.is_accumulator)) {
        continue;
      }
      const auto writers = kernel.writers_of(name);
      const bool adds = written.is_accumulator && written.axes.empty() && user->value.is(Op::add) &&
                        user->value.operand(0) == user->targets[0] &&
                        std::ranges::count_if(writers, is_outside) == 1;
      if (!adds || (start != nullptr && start != writers.front())) {
        refuse(kernel, *user,
               fmt::format("the loop '{}' does more than add to one accumulator", iname));
      }
      start = writers.front();
    }
  }
  if (start == nullptr || !is_outside(start) || !is_literal(start->value) ||
      start->value->integer != 0 || start->value->number != 0.0) {
    refuse(kernel, fmt::format("the loop '{}' adds to no accumulator that starts at zero", iname),
           "call tile_product or realize_reduction first");
  }
  return *start;
}

/// An element for each part and each iteration of `loops`, with neighbouring work items side by
/// side.
std::pair<Variable, Expr> partial_sums(const Kernel& kernel, Symbol name, Symbols loops) {
  std::ranges::stable_sort(loops, {}, [&](Symbol iname) {
    const Tag tag = kernel.loop(iname).tag;
    return tag.kind == TagKind::local ? 5 - tag.axis : static_cast<int>(tag.kind != TagKind::group);
  });
  Exprs extents;
  Exprs indices;
  for (const Symbol iname : loops) {
    const LoopExtent extent = extent_of(kernel, iname);
    extents.push_back(simplify_index(extent.last - extent.first + 1));
    indices.push_back(simplify_index(variable(iname) - extent.first));
  }
  return {{.name = name,
           .kind = VariableKind::temporary,
           .axes = axes_of(extents),
           .address_space = AddressSpace::global},
          subscript(name, std::move(indices))};
}

Kernel split(const Kernel& whole, const Arguments& arguments) {
  const Symbol sum = start_of_sum(whole, whole_loop(whole, arguments.iname).name).targets[0]->name;
  KernelEditor names(whole);
  const Symbol part = names.fresh_name(arguments.iname.str() + "_part");
  const Symbol rounds = names.fresh_name(arguments.iname.str() + "_round");
  const Kernel kernel = split_iname(whole, arguments.iname, arguments.parts,
                                    {.outer_iname = rounds, .inner_iname = part});
  Statement start = *kernel.writers_of(sum).front();
  const Symbols loops = start.within;

  KernelEditor editor(kernel);
  Loop parts = kernel.loop(part);
  parts.tag = {TagKind::group};
  parts.root = {};  // Every part starts and stores a total, even one that has no terms.
  for (const Symbol iname : loops) {
    const Tag tag = kernel.loop(iname).tag;
    parts.tag.axis = std::max(parts.tag.axis, tag.kind == TagKind::group ? tag.axis + 1 : 0);
  }
  editor.set(std::move(parts));
  start.within.push_back(part);
  start.derived = true;
  auto [partial, element] =
      partial_sums(editor.finish(), editor.fresh_name(sum.str() + "_parts"), start.within);
  partial.dtype = kernel.variable(sum).dtype;
  editor.set(std::move(partial));
  editor.set(start);

  const Symbol each = editor.fresh_name(part.str() + "_sum");
  editor.add_domain({{each}, {0 <= variable(each), variable(each) < arguments.parts}});
  editor.set(Loop{.name = each, .tag = {TagKind::unroll_hint, 2}, .cause = current_step()});
  const Statement store{.id = editor.fresh_id("store_part"),
                        .targets = {element},
                        .value = variable(sum),
                        .within = start.within,
                        .depends_on = ids_of(kernel.writers_of(sum)),
                        .derived = true,
                        .line = start.line};
  const Statement barrier{.id = editor.fresh_id("parts_stored"),
                          .kind = StatementKind::global_barrier,
                          .depends_on = {store.id},
                          .derived = true};
  // Apart from the conditions of its reader, all the loads of the sum can be under way at once.
  Variable joined = kernel.variable(sum);
  joined.name = editor.fresh_name(sum.str() + "_joined");
  const Expr total = variable(joined.name);
  editor.set(std::move(joined));
  const Statement add{.id = editor.fresh_id("add_parts"),
                      .targets = {total},
                      .value = reduce("sum", {each}, {substitute(element, part, variable(each))}),
                      .within = loops,
                      .depends_on = {barrier.id},
                      .derived = true,
                      .line = start.line};
  bool is_first = true;
  for (const Statement* user : kernel.users_of(sum)) {
    if (contains(written_names(*user), sum)) {
      continue;
    }
    if (!std::exchange(is_first, false)) {
      refuse(kernel, *user, fmt::format("a second statement reads the accumulator '{}'", sum));
    }
    editor.insert_before(user->id, store);
    editor.insert_before(user->id, barrier);
    editor.insert_before(user->id, add);
    Statement reader =
        map_expressions(*user, [&](const Expr& expr) { return substitute(expr, sum, total); });
    reader.depends_on.push_back(add.id);
    editor.set(std::move(reader));
  }
  return editor.finish();
}

const Definition<Arguments> definition{
    "split_k",
    Role::schedule,
    "Shares a long sum among several groups, whose totals a second launch adds up.",
    split,
    {{"iname", &Arguments::iname, Need::required}, {"parts", &Arguments::parts, Need::required}}};

}  // namespace

Kernel split_k(const Kernel& kernel, Symbol iname, std::int64_t parts) {
  return definition(kernel, {iname, parts});
}

}  // namespace treadle
