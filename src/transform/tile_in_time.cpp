#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/loop_change.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/launches.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol time_iname;
  Names space_inames;
  std::int64_t steps = 0;
  std::int64_t slope = 1;
};

/// The values that any of the loops takes.
LoopExtent joint_extent(const Kernel& kernel, const Symbols& inames) {
  LoopExtent all = extent_of(kernel, inames.front());
  for (const Symbol iname : inames) {
    const LoopExtent own = extent_of(kernel, iname);
    const auto before = constant_index(all.first - own.first);
    const auto after = constant_index(own.last - all.last);
    if (!before || !after) {
      refuse(kernel,
             fmt::format("the ends of loops {} are not a fixed distance apart", join(inames)));
    }
    all.first = *before > 0 ? own.first : all.first;
    all.last = *after > 0 ? own.last : all.last;
  }
  return all;
}

void expect_stages(const Kernel& kernel, const Arguments& arguments) {
  constexpr std::int64_t most = 1 << 20;
  if (arguments.space_inames.empty() || arguments.steps < 1 || arguments.slope < 1 ||
      arguments.steps > most / arguments.slope / std::ssize(arguments.space_inames)) {
    refuse(kernel, "a tile needs loops in space, and a positive number of steps and slope",
           fmt::format("keep their product under {}", most));
  }
  Symbols all = arguments.space_inames;
  all.push_back(arguments.time_iname);
  for (const Symbol iname : all) {
    if (whole_loop(kernel, iname).tag.kind != TagKind::none || std::ranges::count(all, iname) > 1) {
      refuse(kernel, fmt::format("loop '{}' is tagged, or is named twice", iname));
    }
    for (const Statement* user : kernel.users_of(iname)) {
      const auto is_around = [&](Symbol loop) { return contains(user->within, loop); };
      if (!is_around(arguments.time_iname) ||
          std::ranges::count_if(arguments.space_inames, is_around) != 1) {
        refuse(kernel, *user,
               fmt::format("the statement is not inside '{}' and one of {}", arguments.time_iname,
                           join(arguments.space_inames)));
      }
    }
  }
  expect_affine(kernel, all);
}

/// With s the slope and n the number of the stage counted through all steps, a tile is a square in
/// the coordinates x + s*n and x - s*n. No dependence lowers the first or raises the second, so the
/// tiles of one row are independent. Rows alternate in phase, half a tile apart.
Kernel tile(const Kernel& input, const Arguments& arguments) {
  const Kernel kernel = expand_subst(input);
  expect_stages(kernel, arguments);
  const Loop& time = kernel.loop(arguments.time_iname);
  const std::int64_t steps = arguments.steps;
  const std::int64_t drift = arguments.slope * std::ssize(arguments.space_inames);
  const std::int64_t half = drift * steps;

  KernelEditor names(kernel);
  LoopChange change{.groups = {{{time.name}, {}}}};
  const auto add_loop = [&](const Loop& old, const char* suffix, Tag tag = {}) {
    std::vector<Loop>& loops = change.groups.back().to;
    loops.push_back(successor(old, names.fresh_name(old.name.str() + suffix), tag,
                              static_cast<int>(loops.size())));
    return variable(loops.back().name);
  };
  const Expr round = add_loop(time, "_outer");
  const Expr phase = add_loop(time, "_phase");
  const Expr number = add_loop(time, "_tile", {TagKind::group});
  const Expr step = add_loop(time, "_inner");
  const LoopExtent duration = extent_of(kernel, time.name);
  const LoopExtent space = joint_extent(kernel, arguments.space_inames);
  change.values[time.name] = simplify_index(2 * steps * round + steps * phase + step);
  change.constraints = {2 * steps * round + 2 * steps > duration.first,
                        2 * steps * round - steps <= duration.last,
                        0 <= phase,
                        phase<2, 2 * half * number + 2 * half> space.first,
                        2 * half * number - half <= space.last,
                        -steps <= step,
                        step < steps};
  std::int64_t lag = 0;
  for (const Symbol iname : arguments.space_inames) {
    change.groups.push_back({{iname}, {}});
    const Expr place = add_loop(kernel.loop(iname), "_inner");
    change.values[iname] = simplify_index(2 * half * number - half * phase + place);
    for (const Expr& side : {place + drift * step + lag, place - drift * step - lag}) {
      append(change.constraints, {0 <= side, side < 2 * half});
    }
    lag += arguments.slope;
  }
  std::ranges::transform(change.constraints, change.constraints.begin(), simplify_condition);
  return separate_launches(change_loops(kernel, std::move(change)), {"iname:" + number->name.str()},
                           {round->name, phase->name});
}

const Definition<Arguments> definition{
    "tile_in_time",
    Role::schedule,
    "Runs several steps of a stencil on each part of space while that is in the cache.",
    tile,
    {{"time_iname", &Arguments::time_iname, Need::required},
     {"space_inames", &Arguments::space_inames, Need::required},
     {"steps", &Arguments::steps, Need::required},
     {"slope", &Arguments::slope}}};

}  // namespace

Kernel tile_in_time(const Kernel& kernel, Symbol time_iname, const Names& space_inames,
                    std::int64_t steps, std::int64_t slope) {
  return definition(kernel, {time_iname, space_inames, steps, slope});
}

}  // namespace treadle
