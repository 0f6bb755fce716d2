#include <algorithm>
#include <utility>

#include "support/format.hpp"
#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "transform/panel_nest.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

constexpr std::int64_t largest_option = 1 << 16;

/// Each part leaves its totals in global memory, and the statements add them up afterwards.
Kernel pack_in_parts(const Kernel& kernel, const Contraction& whole, const PanelOptions& options) {
  if (whole.is_ordered || !whole.outer.empty()) {
    refuse(kernel, "only a sum that is in no outer loop can be done in parts");
  }
  KernelEditor editor(kernel);
  const Symbol part = editor.fresh_name("part");
  editor.add_domain({{part}, {0 <= variable(part), variable(part) < options.parts}});
  Symbols swept{part};
  for (const Symbols* inames : {&whole.batch, &whole.rows, &whole.columns}) {
    append(swept, *inames);
  }
  const HoistedSum hoisted = hoist_sum(editor, model_for(kernel, whole), whole.sum, swept);
  for (Statement& statement :
       finishing(kernel, editor, whole, reduce("sum", {part}, {hoisted.element}))) {
    statement.depends_on.push_back(hoisted.statement);
    editor.set(std::move(statement));
  }
  const std::string first = "id:" + hoisted.statement.str();
  const Kernel apart = separate_launches(without_loops(editor.finish(), whole.summed),
                                         {first, "id:" + join(members_of(whole), " or id:")});
  const Expr own_part = variable(apart.statement(hoisted.statement).within.front());
  return write_panel_nest(apart, selected_contraction(apart, first), options, own_part);
}

Kernel pack(const Kernel& kernel, const PanelOptions& options) {
  const auto [least, most] = std::minmax<std::int64_t>(
      {options.lanes, options.vectors, options.rows, options.panels, options.row_tiles,
       options.depth, options.outer_rows, options.outer_columns, options.outer_depth,
       options.third_depth, options.parts, options.pack_left + 1, options.prefetch + 1});
  if (least < 1 || most > largest_option ||
      std::int64_t{options.lanes} * options.vectors * options.rows > largest_option) {
    refuse(kernel,
           fmt::format("the sizes of panels and tiles must lie between 1 and {}", largest_option));
  }
  const Kernel plain = expand_subst(kernel);
  Contraction contraction = selected_contraction(plain, options.within);
  return options.parts > 1 ? pack_in_parts(plain, contraction, options)
                           : write_panel_nest(plain, std::move(contraction), options, 0);
}

const Definition<PanelOptions> definition{
    "pack_panels",
    Role::schedule,
    "Schedules a contraction for a CPU, with register tiles and operands packed into panels.",
    pack,
    {{"lanes", &PanelOptions::lanes},
     {"vectors", &PanelOptions::vectors},
     {"rows", &PanelOptions::rows},
     {"panels", &PanelOptions::panels},
     {"row_tiles", &PanelOptions::row_tiles},
     {"depth", &PanelOptions::depth},
     {"outer_rows", &PanelOptions::outer_rows},
     {"outer_columns", &PanelOptions::outer_columns},
     {"outer_depth", &PanelOptions::outer_depth},
     {"pack_right", &PanelOptions::pack_right},
     {"pack_left", &PanelOptions::pack_left},
     {"prefetch", &PanelOptions::prefetch},
     {"third_depth", &PanelOptions::third_depth},
     {"parts", &PanelOptions::parts},
     {"within", &PanelOptions::within}}};

}  // namespace

Kernel pack_panels(const Kernel& kernel, const PanelOptions& options) {
  return definition(kernel, options);
}

}  // namespace treadle
