#include "transform/tile_writer.hpp"

#include <algorithm>
#include <ranges>

#include "support/format.hpp"
#include "transform/contraction_edits.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle {

Symbols Side::outer() const {
  Symbols loops;
  std::ranges::transform(cuts, std::back_inserter(loops), &Cut::outer);
  return loops;
}

bool Side::is_named_by(const Expr& expr) const {
  return std::ranges::any_of(cuts, [&](const Cut& cut) { return mentions(expr, cut.iname); });
}

TileWriter::TileWriter(const Kernel& kernel, KernelEditor& editor, Statement model)
    : kernel_(kernel), editor_(editor), model_(std::move(model)) {}

Expr TileWriter::add_loop(Loop loop, const Expr& scale, const Expr& count) {
  Expr iname = variable(loop.name);
  editor_.add_domain({{loop.name}, {0 <= iname, simplify_index(scale * iname) < count}});
  editor_.set(std::move(loop));
  if (as_integer(scale) == 1 && count.is(Op::integer)) {
    lengths_[iname->name] = count->integer;
  }
  return iname;
}

Expr TileWriter::add_loop(std::string_view name, Tag tag, const Expr& scale, const Expr& count) {
  return add_loop({.name = editor_.fresh_name(name), .tag = tag, .cause = current_step()}, scale,
                  count);
}

/// With a stem, the loop is of another launch and takes no place of the original.
Loop TileWriter::part_of(Symbol iname, const std::string& stem, const char* suffix, Tag tag) {
  const Symbol name = editor_.fresh_name(stem + iname.str() + suffix);
  return stem.empty() ? successor(kernel_.loop(iname), name, tag, parts_++)
                      : Loop{.name = name, .tag = tag, .cause = current_step()};
}

Side TileWriter::cut(std::vector<Side::Cut> cuts, const std::function<Tag()>& next_tag,
                     const std::string& stem) {
  Side side{std::move(cuts)};
  for (Side::Cut& cut : side.cuts | std::views::reverse) {
    std::tie(cut.first, cut.count) = whole_range(kernel_, cut.iname);
    cut.outer =
        add_loop(part_of(cut.iname, stem, "_outer", next_tag()), cut.length, cut.count)->name;
    side.length *= cut.length;
  }
  return side;
}

void TileWriter::add_digits(Side& side, const std::vector<Digit>& digits, const std::string& stem) {
  side.inner.clear();
  side.place = 0;
  for (const Digit& digit : digits) {
    if (digit.length > 1) {
      const Expr loop =
          add_loop(part_of(side.cuts.back().iname, stem, digit.suffix, digit.tag), 1, digit.length);
      side.inner.push_back(loop->name);
      side.place = simplify_index(digit.length * side.place + loop);
    }
  }
}

Symbol TileWriter::declare(std::string_view name, const Exprs& extents, Variable temporary) {
  return add_temporary(editor_, name, extents, std::move(temporary));
}

Symbol TileWriter::add(std::string_view name, Statement statement) {
  const Symbol id = statement.id = editor_.fresh_id(name);
  statement.derived = true;
  statement.line = model_.line;
  statement.within = joined({model_.within, statement.within});
  append(statement.depends_on, model_.depends_on);
  append(statement.predicates, model_.predicates);
  editor_.insert_before(model_.id, std::move(statement));
  return id;
}

Symbol TileWriter::end_launch(const Symbols& last) {
  const Symbol id = editor_.fresh_id("gbarrier");
  editor_.insert_before(model_.id, {.id = id,
                                    .kind = StatementKind::global_barrier,
                                    .within = model_.within,
                                    .depends_on = last,
                                    .derived = true});
  model_.depends_on = {id};
  return id;
}

void TileWriter::nest(const Symbols& inames) {
  Symbols order = joined({model_.within, inames});
  const Kernel present = editor_.finish();
  std::erase_if(order, [&](Symbol iname) { return present.loop(iname).tag.is_hardware(); });
  editor_.add_nesting({order, Nesting::Source::schedule, current_step()});
}

std::pair<Expr, Expr> TileWriter::divide(const Expr& place, std::int64_t unit) const {
  Linear high;
  Linear low;
  for (const auto& [digit, weight] : linear_of(place).terms) {
    const auto length = digit.is(Op::variable) ? lengths_.find(digit->name) : lengths_.end();
    if (weight % unit == 0) {
      high.terms.push_back({digit, weight / unit});
    } else if (unit % weight != 0) {
      return {simplify_index(floor_divide(place, unit)), simplify_index(place % unit)};
    } else if (length != lengths_.end() && length->second * weight <= unit) {
      low.terms.push_back({digit, weight});
    } else {
      high.terms.push_back({floor_divide(digit, unit / weight), 1});
      low.terms.push_back({digit % (unit / weight), weight});
    }
  }
  return {to_expr(high), to_expr(low)};
}

TilePoint TileWriter::point_at(const Places& places) const {
  TilePoint point;
  for (const auto& [side, place] : places) {
    Exprs offsets{place};
    if (side->cuts.size() == 2) {
      const auto [high, low] = divide(place, side->cuts[1].length);
      offsets = {high, low};
    }
    for (std::size_t k = 0; k < side->cuts.size(); ++k) {
      const Side::Cut& cut = side->cuts[k];
      const Expr offset = simplify_index(cut.length * variable(cut.outer) + offsets[k]);
      point.values[cut.iname] = simplify_index(cut.first + offset);
      if (cut.length > 1) {
        point.exist.push_back(offset < cut.count);
      }
    }
  }
  return point;
}

Exprs TileWriter::indices_at(const TileAxes& axes, const Places& places) const {
  Exprs indices;
  for (const auto& [side, length, unit] : axes) {
    const Expr& place = std::ranges::find(places, side, &Places::value_type::first)->second;
    const Expr below = length * unit == side->length ? place : divide(place, length * unit).second;
    indices.push_back(divide(below, unit).first);
  }
  return indices;
}

Places TileWriter::add_copying_loops(Symbol tile, const TileAxes& axes,
                                     const std::vector<const Side*>& sides, const Expr& source,
                                     Symbols& loops) {
  TileAxes digits;
  TileAxes fastest;
  for (const auto& [side, length, unit] : axes) {
    const std::int64_t inner = side->cuts.back().length;
    if (unit < inner && inner < length * unit && length * unit % inner == 0 && inner % unit == 0) {
      const bool leads =
          !source.null() && is_contiguous_along(kernel_, source, side->cuts[0].iname);
      (leads ? fastest : digits).push_back({side, length * unit / inner, inner});
      digits.push_back({side, inner / unit, unit});
    } else {
      digits.push_back({side, length, unit});
    }
  }
  append(digits, fastest);
  Places places;
  for (const Side* side : sides) {
    places.emplace_back(side, 0);
  }
  for (const auto& [side, length, unit] : digits) {
    if (length > 1) {
      const Expr loop = add_loop(fmt::format("{}_dim_{}", tile, loops.size()), {}, 1, length);
      loops.push_back(loop->name);
      Expr& place = std::ranges::find(places, side, &Places::value_type::first)->second;
      place = simplify_index(place + unit * loop);
    }
  }
  return places;
}

}  // namespace treadle
