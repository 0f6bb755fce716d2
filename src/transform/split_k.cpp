#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/dependences.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/products.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol iname;
  std::int64_t parts = 0;
};

/// The accumulators whose values outlast the loop. All start at zero, in the same loops.
Symbols sums_of(const Kernel& kernel, Symbol iname) {
  const auto is_outside = [&](const Statement* statement) {
    return !contains(statement->within, iname);
  };
  Symbols sums;
  for (const Statement* user : kernel.users_of(iname)) {
    for (const Symbol name : written_names(*user)) {
      const Variable& written = kernel.variable(name);
      if (!written.is_argument() && std::ranges::none_of(kernel.users_of(name), is_outside) &&
          (user->derived || written.is_accumulator)) {
        continue;
      }
      const bool adds = written.is_accumulator && written.axes.empty() &&
                        (user->value.is(Op::add) || user->value.is(Op::subtract)) &&
                        user->value.operand(0) == user->targets[0] &&
                        !mentions(user->value.operand(1), name) &&
                        std::ranges::count_if(kernel.writers_of(name), is_outside) == 1;
      if (!adds) {
        refuse(kernel, *user,
               fmt::format("the loop '{}' does more than add to accumulators", iname));
      }
      add_unique(sums, name);
    }
  }
  const auto starts_at_zero = [&](Symbol sum) {
    const Statement* start = kernel.writers_of(sum).front();
    return is_outside(start) && is_literal(start->value) && start->value->integer == 0 &&
           start->value->number == 0.0 && start->within == kernel.writers_of(sums[0])[0]->within;
  };
  if (sums.empty() || !std::ranges::all_of(sums, starts_at_zero)) {
    refuse(kernel, fmt::format("the loop '{}' adds to no accumulator that starts at zero", iname),
           "call tile_product or realize_reduction first");
  }
  return sums;
}

int next_group_axis(const Kernel& kernel, const Symbols& inames) {
  int axis = 0;
  for (const Symbol iname : inames) {
    const Tag tag = kernel.loop(iname).tag;
    axis = std::max(axis, tag.kind == TagKind::group ? tag.axis + 1 : 0);
  }
  return axis;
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

/// The second launch has few groups and waits for memory, so the iterations that a work item would
/// unroll get groups of their own, all but the innermost.
Kernel spread(const Kernel& kernel, Symbol barrier, const Symbols& loops) {
  Symbols unrolled = loops;
  std::erase_if(unrolled,
                [&](Symbol iname) { return kernel.loop(iname).tag.kind != TagKind::ilp; });
  if (unrolled.size() < 2) {
    return kernel;
  }
  std::vector<const Statement*> later = kernel.users_of(unrolled[0]);
  std::erase_if(later,
                [&](const Statement* user) { return !depends_on(kernel, user->id, barrier); });
  const bool shares_memory = std::ranges::any_of(later, [&](const Statement* user) {
    return std::ranges::any_of(written_names(*user), [&](Symbol name) {
      return kernel.variable(name).address_space == AddressSpace::local;
    });
  });
  if (shares_memory) {
    return kernel;
  }
  DuplicateOptions options{.suffix = "_joined"};
  int axis = next_group_axis(kernel, loops);
  for (const Symbol iname : unrolled) {
    options.tags.emplace_back(iname.str(),
                              iname == unrolled.back() ? "ilp" : fmt::format("g.{}", axis++));
  }
  return duplicate_inames(kernel, unrolled, "id:" + join(ids_of(later), " or id:"), options);
}

Kernel split(const Kernel& whole, const Arguments& arguments) {
  const Symbols sums = sums_of(whole, whole_loop(whole, arguments.iname).name);
  KernelEditor names(whole);
  const Symbol part = names.fresh_name(arguments.iname.str() + "_part");
  const Symbol rounds = names.fresh_name(arguments.iname.str() + "_round");
  const Kernel kernel = split_iname(whole, arguments.iname, arguments.parts,
                                    {.outer_iname = rounds, .inner_iname = part});
  const Symbols loops = kernel.writers_of(sums[0]).front()->within;
  std::vector<const Statement*> readers;
  for (const Statement* statement : kernel.statements()) {
    if (contains_any(read_names(*statement), sums) &&
        !contains_any(written_names(*statement), sums)) {
      readers.push_back(statement);
    }
  }
  if (readers.empty()) {
    refuse(whole, fmt::format("nothing reads the accumulator '{}'", sums[0]));
  }

  KernelEditor editor(kernel);
  Loop parts = kernel.loop(part);
  parts.tag = {TagKind::group, next_group_axis(kernel, loops)};
  parts.root = {};  // Every part starts and stores a total, even one that has no terms.
  editor.set(std::move(parts));
  Statement barrier{.id = editor.fresh_id("parts_stored"),
                    .kind = StatementKind::global_barrier,
                    .derived = true};
  Substitution totals;
  Symbols additions;
  for (const Symbol sum : sums) {
    Statement start = *kernel.writers_of(sum).front();
    start.within.push_back(part);
    start.derived = true;
    auto [partial, element] =
        partial_sums(editor.finish(), editor.fresh_name(sum.str() + "_parts"), start.within);
    partial.dtype = kernel.variable(sum).dtype;
    editor.set(std::move(partial));
    editor.set(start);
    barrier.depends_on.push_back(editor.fresh_id("store_part"));
    editor.insert_before(readers[0]->id, {.id = barrier.depends_on.back(),
                                          .targets = {element},
                                          .value = variable(sum),
                                          .within = start.within,
                                          .depends_on = ids_of(kernel.writers_of(sum)),
                                          .derived = true,
                                          .line = start.line});
    // Apart from the conditions of its reader, all the loads of the sum can be under way at once.
    Variable joined = kernel.variable(sum);
    joined.name = editor.fresh_name(sum.str() + "_joined");
    totals[sum] = variable(joined.name);
    editor.set(std::move(joined));
    const Symbol each = editor.fresh_name(part.str() + "_sum");
    editor.add_domain({{each}, {0 <= variable(each), variable(each) < arguments.parts}});
    editor.set(Loop{.name = each, .tag = {TagKind::unroll_hint, 8}, .cause = current_step()});
    additions.push_back(editor.fresh_id("add_parts"));
    editor.insert_before(
        readers[0]->id,
        {.id = additions.back(),
         .targets = {totals[sum]},
         .value = reduce("sum", {each}, {substitute(element, part, variable(each))}),
         .within = loops,
         .depends_on = {barrier.id},
         .derived = true,
         .line = start.line});
  }
  editor.insert_before(additions[0], barrier);
  for (const Statement* user : readers) {
    Statement reader =
        map_expressions(*user, [&](const Expr& expr) { return substitute(expr, totals); });
    append(reader.depends_on, additions);
    editor.set(std::move(reader));
  }
  return spread(editor.finish(), barrier.id, loops);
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
