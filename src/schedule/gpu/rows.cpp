#include <algorithm>
#include <string>
#include <vector>

#include "schedule/gpu/forms.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/variables.hpp"

namespace treadle::schedule {
namespace {

/// Up to this length, a warp takes several rows.
constexpr std::int64_t short_row = 256;

class RowMapper {
 public:
  RowMapper(GpuGrid& grid, const Lanes& lanes)
      : grid_(grid),
        nest_(grid.nest),
        lanes_(lanes),
        longest_(std::ranges::max(lanes, {}, &NestLoop::visits)),
        rows_(nest_.parallelism()),
        is_large_(longest_->visits > 16 * grid.capacity),
        reduction_(outer_reduction(nest_)),
        is_divisible_(can_reduce_across_groups(nest_, reduction_)),
        width_(longest_->is_sweep ? scan_width() : usual_width()) {}

  void run() {
    take_record_parts();
    const std::string tag = grid_.add_axis(width_);
    for (const NestLoop* loop : lanes_) {
      if (loop->is_sweep) {
        deal_sweep(loop, tag);
      } else {
        deal_with_outer_loops(loop, tag);
      }
    }
    if (height_ == 1 && can_take_several_rows()) {
      grid_.fill_group(grid_.usual_group / 2);
    }
    grid_.steps.unroll_short_loops(nest_);
    grid_.finish();
    pad_scratch();
  }

 private:
  /// The few sums over the parts of records take one pass through them.
  void take_record_parts() {
    constexpr double most_parts = 8;
    const auto is_known = [](const NestLoop* loop) {
      return loop->most == loop->trips && !loop->bounds_inner;
    };
    if (rows_ > most_parts || !is_large_ || !is_divisible_ ||
        !std::ranges::all_of(grid_.open_loops(), is_known)) {
      return;
    }
    for (const NestLoop* loop : Lanes(grid_.open_loops())) {
      grid_.keep_inside(loop);
      grid_.steps.tag(loop->name, "ilp");
    }
    rows_ = 1;
  }

  [[nodiscard]] bool can_take_several_rows() const {
    return !has_scratch(nest_) && std::ranges::none_of(lanes_, [](const NestLoop* loop) {
      const NestLoop* parent = loop->parent;
      return parent != nullptr && (loop->is_sweep ? parent->bounds_inner : !parent->is_free);
    });
  }

  [[nodiscard]] std::int64_t usual_width() const {
    const std::int64_t trips = longest_->trips;
    const std::int64_t group = grid_.usual_group;
    const bool is_filled_otherwise =
        can_take_several_rows() || (second_axis(longest_) != nullptr && !is_mostly_serial());
    if (!longest_->reduces && longest_->most && *longest_->most <= group &&
        (has_scratch(nest_) || !is_large_ || !is_filled_otherwise)) {
      return *longest_->most;
    }
    // A work item must take several elements for each that it hands to the others.
    const std::int64_t each = scaled(!is_large_           ? 4
                                     : trips <= short_row ? 8
                                                          : 16,
                                     grid_.knobs.depth);
    const std::int64_t least =
        is_large_ && is_filled_otherwise && trips <= short_row && longest_->is_static
            ? 2
            : std::min(warp, power_above(trips / 2));
    std::int64_t most = group;
    if (lanes_.size() == 1 && longest_->reduces && rows_ * warp >= grid_.capacity) {
      most = scaled(warp, -grid_.knobs.depth);  // There are rows enough for a warp each.
    } else if (lanes_.size() > 1 || (rows_ < grid_.problem.target.cores && !is_divisible_)) {
      most = grid_.allowed(4 * group);  // Fewer rows at once stay in the caches.
    }
    double elements = 0;
    for (const NestLoop& loop : nest_.loops) {
      elements = std::max(elements, longest_->encloses(&loop) ? loop.visits / longest_->visits : 0);
    }
    // The loops inside the lanes count towards that.
    const std::int64_t turns =
        std::max<std::int64_t>(each / static_cast<std::int64_t>(std::max(elements, 1.0)), 1);
    const std::int64_t width = std::min(power_above(ceil_div(trips, turns)), power_below(trips));
    return std::clamp(width, least, std::max(most, least));
  }

  /// The most elements of a scan that a work item takes at a time. It is odd, so that the runs of a
  /// warp lie in different banks.
  [[nodiscard]] std::int64_t longest_run() const { return scaled(6, grid_.knobs.depth) | 1; }

  [[nodiscard]] std::int64_t scan_width() const {
    const std::int64_t trips = longest_->trips;
    const std::int64_t least = can_take_several_rows() && is_large_ && trips <= short_row
                                   ? std::min<std::int64_t>(8, power_above(trips / 2))
                                   : std::min(warp, power_above(trips));
    const std::int64_t most = grid_.usual_group;
    return std::clamp(power_above(ceil_div(trips, longest_run())), std::min(least, most), most);
  }

  void deal_sweep(const NestLoop* sweep, const std::string& tag) {
    const std::int64_t turns = evenly(ceil_div(sweep->trips, width_), longest_run()) | 1;
    const Symbol rest =
        grid_.scan_across_groups(sweep, rows_ * static_cast<double>(width_), width_ * turns, width_)
            .iname;
    const Symbol tile = turns > 1 ? grid_.steps.split(rest, width_ * turns, "", "").inner : rest;
    grid_.steps.split(tile, width_, turns > 1 ? "unr" : "", tag);
  }

  /// A parallel loop just outside or inside `lanes` that is not placed yet, if any.
  [[nodiscard]] const NestLoop* second_axis(const NestLoop* lanes) const {
    const auto is_inside = [&](const NestLoop& loop) {
      return loop.parent == lanes && !loop.reduces;
    };
    const auto child = std::ranges::find_if(nest_.loops, is_inside);
    return is_open(lanes->parent)                                                   ? lanes->parent
           : std::ranges::count_if(nest_.loops, is_inside) == 1 && is_open(&*child) ? &*child
                                                                                    : nullptr;
  }

  [[nodiscard]] bool is_open(const NestLoop* loop) const {
    const Loop* present = loop != nullptr ? grid_.steps.kernel().find_loop(loop->name) : nullptr;
    return present != nullptr && present->tag.kind == TagKind::none && !loop->is_free &&
           loop->is_parallel && !loop->bounds_inner;
  }

  /// Whether most of a warp's work is outside the lanes, where further warps would only repeat it.
  [[nodiscard]] bool is_mostly_serial() const {
    double balance = 0;
    for (const NestLoop& loop : nest_.loops) {
      const bool is_shared =
          std::ranges::any_of(lanes_, [&](const NestLoop* each) { return each->encloses(&loop); });
      balance += loop.visits * loop.operations * (is_shared ? -0.25 : 1);
    }
    return balance > 0;
  }

  /// Whether nothing but a loop of the same reduction is inside it.
  [[nodiscard]] static bool only_sums(const NestLoop* loop) {
    return loop != nullptr && loop->reduces && !loop->holds_statements && loop->operations == 0 &&
           loop->is_parallel && loop->is_static;
  }

  /// How many iterations a work item takes at a time, so that their loads are under way together.
  [[nodiscard]] std::int64_t most_turns_of(const NestLoop& loop) const {
    if (!is_plain_leaf(loop)) {
      return 1;
    }
    if (nest_.operations() > 32 * nest_.footprint()) {
      return 2;  // The data are in the caches, and registers are better left to other warps.
    }
    return width_ > grid_.usual_group || only_sums(loop.parent) ? 16 : 8;
  }

  /// Also deals the loop around `loop` to a second axis, and the outermost reduction to groups.
  void deal_with_outer_loops(const NestLoop* loop, const std::string& tag) {
    const std::int64_t most_turns = most_turns_of(*loop);
    const std::int64_t turns = evenly(ceil_div(loop->trips, width_), most_turns);
    const NestLoop* second =
        2 * width_ <= grid_.usual_group && !is_mostly_serial() ? second_axis(loop) : nullptr;
    const std::int64_t height =
        second != nullptr ? evenly(second->trips, grid_.usual_group / width_) : 1;
    // Rows too short to keep several loads under way are taken several at a time.
    const bool is_short = only_sums(loop->parent) && loop->trips <= width_ * turns;
    const std::int64_t rows = is_short ? std::max<std::int64_t>(most_turns / 2 / turns, 1) : 1;

    double wanted = grid_.groups_wanted(rows_ * static_cast<double>(width_ * height));
    std::vector<const NestLoop*> chain;
    for (const NestLoop* each = loop; each != nullptr && !each->is_free; each = each->parent) {
      chain.insert(chain.begin(), each);
    }
    bool may_divide =
        is_divisible_ && chain.front() == reduction_ && (loop == reduction_ || lanes_.size() == 1);
    for (const NestLoop* each : chain) {
      const std::int64_t unit =
          each == loop ? width_ * (loop->is_leaf ? std::max<std::int64_t>(2 * turns, 16) : 1)
          : each == loop->parent ? rows * (each == second ? height : 1)
                                 : 1;
      GpuGrid::Block block{each->name, each->trips};
      if (may_divide) {
        block = grid_.across_groups(each, wanted, unit);
        wanted *= static_cast<double>(block.trips) / static_cast<double>(each->trips);
        may_divide = only_sums(each) && each->trips < 2 * warp && wanted > 16;
      }
      if (each == loop) {
        grid_.deal(block.iname, block.trips, width_, tag, most_turns);
      } else if (each == second) {
        grid_.deal(block.iname, block.trips, height, "l.1", rows);
      } else if (each == loop->parent && rows > 1 && !block.iname.empty()) {
        grid_.steps.split(block.iname, rows, "", "unr");
      }
    }
    if (second != nullptr && second->parent == loop) {
      grid_.deal(second->name, second->trips, height, "l.1", 1);
    }
    height_ = std::max(height_, height);
  }

  /// Gives odd rows to the arrays in local memory that the lanes cross.
  void pad_scratch() {
    Symbols padded;
    for (const NestAccess& access : nest_.accesses) {
      const Variable& array = grid_.problem.typed.variable(access.expr->name);
      const auto crosses = [&](const NestLoop* lanes) {
        return access.stride(lanes) != 0 && access.stride(lanes) % 4 == 0;
      };
      if (!access.is_scratch || array.axes.size() < 2 || array.initializer ||
          !array.base_storage.empty() || contains(padded, array.name) ||
          std::ranges::none_of(lanes_, crosses)) {
        continue;
      }
      std::vector<std::string> tags(array.axes.size());
      std::int64_t stride = 1;
      for (std::size_t axis = tags.size(); axis-- > 0;) {
        tags[axis] = fmt::format("stride:{}", stride);
        stride = (stride * grid_.problem.estimate(array.axes[axis].extent)) | 1;
      }
      Kernel& kernel = grid_.steps.kernel();
      kernel = tag_array_axes(kernel, {array.name}, fmt::format("{}", fmt::join(tags, ",")));
      padded.push_back(array.name);
    }
  }

  GpuGrid& grid_;
  const Nest& nest_;
  const Lanes& lanes_;
  const NestLoop* longest_;
  double rows_;
  bool is_large_;
  const NestLoop* reduction_;
  bool is_divisible_;
  std::int64_t width_;
  std::int64_t height_ = 1;
};

}  // namespace

void share_rows(GpuGrid& grid, const Lanes& lanes) { RowMapper(grid, lanes).run(); }

}  // namespace treadle::schedule
