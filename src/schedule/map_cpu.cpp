// Threads, the order of loops and cache tiles. The back end chooses vectors and register tiles
// among the independent loops that it is given.

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "schedule/mapping.hpp"
#include "schedule/traffic.hpp"
#include "schedule/wavefront.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

/// Instructions that outweigh handing a group to another thread.
constexpr double group_work = 4e3;
/// Groups for each thread, so that all end at about the same time.
constexpr std::int64_t groups_per_thread = 16;
/// The side of a tile that is transposed, in elements and at most in bytes.
constexpr std::int64_t transpose_side = 256;
constexpr std::int64_t transpose_bytes = 1024;
constexpr std::int64_t shared_rows = 64;
constexpr std::int64_t record_parts = 8;
/// The operations for one record up to which its loops are unrolled.
constexpr double most_unrolled = 512;
/// The back end makes no register tile of a loop that bounds others, unless it is asked to.
constexpr std::int64_t triangle_rows = 6;

class CpuMapper {
 public:
  CpuMapper(Steps& steps, const Problem& problem, const Nest& nest, const Knobs& knobs)
      : steps_(steps),
        problem_(problem),
        target_(problem.target),
        nest_(nest),
        knobs_(knobs),
        width_(lane_count(nest, problem.target)),
        traffic_(nest, problem.target),
        has_tiles_(problem.target.backend == Backend::cpu),
        free_(by_falling_stride(nest)) {}

  Mapped run(const Lanes& lanes) {
    const double shares = instructions(nest_, target_) / group_work;
    is_threaded_ = target_.cores > 1 && shares >= 2;
    wanted_groups_ =
        is_threaded_ ? std::min(shares, static_cast<double>(groups_per_thread * target_.cores)) : 1;
    const NestLoop* band_lanes = lanes.size() == 1 && lanes[0]->is_free ? lanes[0] : nullptr;
    if (const Lanes sweeps = row_sweeps(nest_);
        !sweeps.empty() && has_tiles_ && knobs_.lanes == 0) {
      interleave_rows(sweeps);
    } else if (const Lanes walks = short_walks(nest_, width_);
               !walks.empty() && has_tiles_ && knobs_.lanes == 0) {
      take_short_rows(walks);
    } else if (const NestLoop* rows = rows_with_chains(nest_, lanes);
               rows != nullptr && knobs_.lanes == 0) {
      interleave_chains(rows);
    } else if (band_lanes == nullptr && has_tiles_ && traffic_.has_few_results()) {
      for (const NestLoop* loop : Lanes(free_)) {
        tile(loop, loop->trips, tiles_, "ilp");
      }
    } else if (band_lanes != nullptr) {
      const Lanes parts = take_record_parts();
      tile_band(std::ranges::count(parts, band_lanes) > 0 ? free_.back() : band_lanes, parts);
      for (const NestLoop* part : parts) {
        inner_.push_back({part->name, {part, part->trips}});
        if (part->most == part->trips &&
            static_cast<double>(part->trips) * nest_.operations() < most_unrolled * part->visits) {
          steps_.tag(part->name, "unr");
        }
      }
    } else if (const NestLoop* rows = lanes.size() == 1 ? sharing_loop(nest_, lanes[0]) : nullptr;
               rows != nullptr && has_tiles_ && rows->bounds_inner &&
               rows->trips >= 4 * triangle_rows) {
      tile(rows, scaled(triangle_rows, knobs_.depth), tiles_, "ilp");
    } else if (lanes.empty() && free_.size() > 1 && tile_crossing(free_.back())) {
      // The lanes of a transposition with one short side come only with its tiles.
    } else if (!free_.empty() && is_threaded_ &&
               (nest_.has_large_scratch || traffic_.record_bytes(free_.back()) > 0)) {
      // Each group has a scratch array of its own, which should stay in the cache, and short
      // records are no work for a group.
      const auto rows = static_cast<std::int64_t>(nest_.parallelism() / wanted_groups_);
      tile(free_.back(), power_above(rows), tiles_);
    }
    const NestLoop* shared = share_reduction();
    order_loops();
    for (const NestLoop* loop : lanes) {
      // The back end finds the lanes of the other reductions itself.
      if (loop->reduces && (loop->is_paired || loop == shared || !loop->is_leaf) &&
          loop->trips >= 8 * width_) {
        steps_.split(steps_.kernel().parts_of(loop->name).back(),
                     scaled((loop->is_paired || !loop->is_leaf || !inner_.empty() ? 2 : 4) * width_,
                            knobs_.width),
                     "", "vec", {0, 1});
      }
    }
    if (!has_tiles_) {
      steps_.unroll_short_loops(nest_);
    }
    stage_loads();
    choose_streams(crossing_.other != nullptr ? Lanes{crossing_.lanes} : lanes);
    note_traversal();
    return mapped_;
  }

 private:
  struct Outer {
    Symbol name;
    Level level;
  };

  /// The few parts of a record stay together, inside a loop over the records.
  Lanes take_record_parts() {
    Lanes parts;
    for (const NestLoop* loop : Lanes(free_)) {
      if (free_.size() > 1 && loop->trips <= record_parts &&
          nest_.parallelism() > 64 * record_parts && traffic_.steps_within(loop, record_parts)) {
        std::erase(free_, loop);
        parts.push_back(loop);
      }
    }
    return parts;
  }

  /// Recurrences along rows run side by side, on squares that are transposed in registers.
  void interleave_rows(const Lanes& sweeps) {
    constexpr std::int64_t most_rows = 8;
    const std::int64_t rows = std::min(width_, most_rows);
    tile(free_.back(), scaled(rows, knobs_.width), tiles_, "vec");
    walked_ = inner_.back().level.loop;
    for (const NestLoop* sweep : sweeps) {
      steps_.split(sweep->name, scaled(rows, knobs_.depth), "", "unr", {0, 1});
    }
  }

  /// A few rows take their steps in turn, so that none waits for its last result.
  void interleave_chains(const NestLoop* rows) {
    const bool is_short = std::ranges::all_of(nest_.loops, [](const NestLoop& loop) {
      return loop.is_free || loop.most.value_or(INT64_MAX) <= record_parts;
    });
    if (is_short) {
      const auto block = static_cast<std::int64_t>(nest_.parallelism() / wanted_groups_);
      const Symbol inner = tile(rows, std::max<std::int64_t>(power_above(block), 2), tiles_);
      inner_.back().name = steps_.split(inner, scaled(2, knobs_.width), "", "ilp", {0, 1}).outer;
      for (const NestLoop& loop : nest_.loops) {
        if (!loop.is_free && nest_.operations() < most_unrolled * rows->visits) {
          steps_.tag(loop.name, "unr");
        }
      }
    } else {
      tile(rows, scaled(4, knobs_.width), tiles_, "ilp", {0, 1});
      walked_ = rows;
    }
  }

  /// A length near `length` that leaves no sliver at the end of `loop`.
  [[nodiscard]] std::int64_t evenly(const NestLoop* loop, std::int64_t length) const {
    const std::int64_t tiles = std::max<std::int64_t>((loop->trips + length / 2) / length, 1);
    return tiles > 4 ? length : ceil_div(ceil_div(loop->trips, tiles), width_) * width_;
  }

  /// Blocks of about `length`, each of register tiles of `tile_length`.
  void tile_in_vectors(const NestLoop* loop, std::int64_t length, std::int64_t tile_length) {
    const Symbol inner = tile(loop, std::max(length, tile_length), tiles_);
    inner_.back().name = steps_.split(inner, tile_length, "", "vec").outer;
  }

  /// Short rows lie across the lanes, so that no reduction has to combine them.
  void take_short_rows(const Lanes& walks) {
    const NestLoop* rows = free_.back();
    const auto block = static_cast<std::int64_t>(nest_.parallelism() / wanted_groups_);
    tile_in_vectors(rows, power_above(block), width_);
    for (const NestLoop* walk : walks) {
      steps_.split(walk->name, walk->trips, "", "unr");
    }
  }

  /// Splits a free loop. The outer part joins `outers`, and the inner part goes innermost.
  Symbol tile(const NestLoop* loop, std::int64_t length, std::vector<Outer>& outers,
              const std::string& tag = {}, std::pair<int, int> slabs = {0, 0},
              bool must_split = false) {
    std::erase(free_, loop);
    const Level inner{loop, std::min(length, loop->trips)};
    if (length >= loop->trips && tag.empty() && slabs.first == 0 && !must_split) {
      return inner_.emplace_back(Outer{loop->name, inner}).name;
    }
    const Steps::Parts parts = steps_.split(loop->name, length, "", tag, slabs);
    if (!parts.outer.empty()) {
      outers.push_back({parts.outer, {loop, ceil_div(loop->trips, length), length}});
    }
    return inner_.emplace_back(Outer{parts.inner, inner}).name;
  }

  /// Several rows at once share the loads of their windows, which are unrolled along the rows
  /// alone: with every weight in a register, there would be none for the loads.
  void slide(const NestLoop* rows) {
    constexpr std::int64_t tile_rows = 8;
    is_sliding_ = true;
    tile(rows, std::min(scaled(tile_rows, knobs_.depth), rows->trips), tiles_, "ilp");
    Symbols order;
    const NestLoop* unrolled = nullptr;
    for (const NestLoop& loop : nest_.loops) {
      const auto moves_as_rows = [&](const NestAccess& access) {
        return access.stride(&loop) != 0 && access.stride(&loop) == access.stride(rows);
      };
      if (loop.reduces && unrolled == nullptr &&
          std::ranges::any_of(nest_.accesses, moves_as_rows)) {
        unrolled = &loop;
      } else if (loop.reduces && !loop.holds_statements && loop.is_parallel) {
        order.push_back(loop.name);
      }
    }
    const Steps::Parts window = steps_.split(unrolled->name, unrolled->trips, "", "unr");
    append(order, {window.outer, window.inner});
    if (std::ranges::count(nest_.loops, true, &NestLoop::is_leaf) == 1) {
      steps_.nest(order);
    }
  }

  /// Taps that are a vector apart share the loads of neighbouring vectors of results.
  void share_taps(const NestLoop* lanes, const NestLoop* taps) {
    const std::int64_t tile_length = scaled(target_.vector_registers / 4, knobs_.width) * width_;
    const auto blocks = static_cast<std::int64_t>(std::ceil(wanted_groups_ / groups_so_far()));
    tile_in_vectors(lanes, power_above(lanes->trips / blocks), tile_length);
    // The taps of a last set that is not whole run one by one, at about twice the cost.
    const std::int64_t together = std::ranges::min({4, 3, 2}, {}, [&](std::int64_t count) {
      const std::int64_t rest = taps->trips % (count * width_);
      const std::int64_t alone = std::min(rest, (count * width_ - rest) * (count - 1));
      return 24 * alone + (taps->trips - alone) * (4 + 12 / count);
    });
    const Steps::Parts near = steps_.split(taps->name, width_, "", "");
    const Steps::Parts far = steps_.split(near.outer, together, "", "unr");
    steps_.nest({far.outer, near.inner, far.inner});
    is_sliding_ = true;
  }

  /// Keeps the planes that a stencil comes back to in the cache, by taking strips of them.
  void tile_planes() {
    if (free_.size() < 2) {
      return;
    }
    constexpr double planes_kept = 8;
    const double plane = planes_kept * traffic_.footprint() / static_cast<double>(free_[0]->trips);
    const auto strips = static_cast<std::int64_t>(plane / static_cast<double>(target_.l2_bytes));
    if (strips > 1 && traffic_.comes_back_along(free_[0])) {
      constexpr std::int64_t least_rows = 16;
      tile(free_[1],
           std::max(scaled(power_above(free_[1]->trips / strips), knobs_.depth), least_rows),
           strips_);
    }
  }

  /// Tiles for a transposition, if the nest is one and is too large for the cache.
  bool tile_crossing(const NestLoop* lanes) {
    const Crossing crossing = crossing_of(nest_, lanes);
    if (traffic_.footprint() <= static_cast<double>(target_.l2_bytes) ||
        if_free(crossing.lanes) == nullptr || if_free(crossing.other) == nullptr) {
      return false;
    }
    crossing_ = crossing;
    const bool is_staged = knobs_.stage && !crossing.loads.empty();
    const std::int64_t side = is_staged ? transpose_side : transpose_side / 4;
    const std::int64_t row = std::min(side, transpose_bytes / nest_.element_bytes);
    const auto cut = [&](const NestLoop* loop, std::int64_t length, std::vector<Outer>& outers) {
      swept_.push_back(tile(loop, evenly(loop, length), outers, {}, {0, 0}, is_staged));
    };
    // Each run of the loads continues in the next group.
    std::vector<Outer> fastest;
    cut(crossing.other, scaled(row, knobs_.depth), fastest);
    cut(crossing.lanes, scaled(side, knobs_.width), tiles_);
    append(tiles_, fastest);
    return true;
  }

  /// `loop`, unless it is tiled already or is a part of a record.
  [[nodiscard]] const NestLoop* if_free(const NestLoop* loop) const {
    return std::ranges::count(free_, loop) > 0 ? loop : nullptr;
  }

  void tile_band(const NestLoop* lanes, const Lanes& parts) {
    if (tile_crossing(lanes)) {
      return;
    }
    std::erase(free_, lanes);
    const NestLoop* sliding =
        has_tiles_ && parts.empty() ? if_free(sliding_loop(nest_, lanes)) : nullptr;
    const NestLoop* sharing = if_free(sharing_loop(nest_, lanes));
    const std::pair<int, int> slabs = edge_slabs(nest_, lanes);
    std::int64_t length = power_above(lanes->trips);
    std::string tag;
    std::vector<Outer> last_tiles;
    if (const NestLoop* taps = has_tiles_ && sharing == nullptr && sliding == nullptr
                                   ? long_window(nest_, lanes, width_)
                                   : nullptr) {
      share_taps(lanes, taps);
      return;
    }
    if (sliding != nullptr && sharing == nullptr && lanes->trips >= width_) {
      slide(sliding);
      length = width_;
      tag = "vec";
    } else if (sharing != nullptr && has_tiles_ && lanes->trips >= 4 * width_ &&
               (sliding != nullptr || sharing->bounds_inner)) {
      // The back end would unroll the window and leave no registers for a tile, or see no tile.
      tile(sharing, std::min(scaled(target_.vector_registers / 5, knobs_.depth), sharing->trips),
           last_tiles, "ilp");
      length = 4 * width_;
      tag = "vec";
      is_sliding_ = true;
    } else if (sharing != nullptr && !sharing->bounds_inner) {
      const auto fitting = static_cast<std::int64_t>(static_cast<double>(target_.l1_bytes) /
                                                     traffic_.shared_bytes(lanes, sharing));
      length = std::max(power_above(fitting) / 2, 4 * width_);
      tile(sharing, scaled(shared_rows, knobs_.depth), tiles_);
    } else if (std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
                 return traffic_.walked_loop(access, lanes) != nullptr;
               })) {
      length = traffic_.walked_length(lanes);
      tag = "ilp.seq";
      walked_ = lanes;
    } else if (slabs.first > 0) {
      length = std::min(4 * width_, length);
    } else if (nest_.accesses.size() < 256) {
      tile_planes();
    }
    length = std::min(scaled(length, knobs_.width), power_above(lanes->trips));
    const NestLoop* reduction = outer_reduction(nest_);
    const bool splits_reduction =
        can_reduce_across_groups(nest_, reduction) && reduction->trips > 4 * lanes->trips;
    const double wanted =
        tag.empty()
            ? wanted_groups_
            : std::min<double>(wanted_groups_, target_.cores * (lanes->bounds_inner ? 4 : 1));
    while (length > 4 * width_ && !splits_reduction &&
           groups_so_far() * static_cast<double>(ceil_div(lanes->trips, length)) < wanted) {
      length /= 2;
    }
    if (walked_ != nullptr && length < lanes->trips) {
      // A few long blocks must be of one length, and as many for each thread.
      const std::int64_t threads = groups_so_far() < wanted ? target_.cores : 1;
      const std::int64_t blocks = ceil_div(ceil_div(lanes->trips, length), threads) * threads;
      length = ceil_div(ceil_div(lanes->trips, blocks), width_) * width_;
    }
    tile(lanes, length, tiles_, tag, slabs);
    append(tiles_, last_tiles);
  }

  [[nodiscard]] std::vector<Outer> outer_loops() const {
    std::vector<Outer> order = strips_;
    for (const NestLoop* loop : free_) {
      order.push_back({loop->name, {loop, loop->trips}});
    }
    append(order, tiles_);
    return order;
  }

  [[nodiscard]] double groups_so_far() const {
    double count = 1;
    for (const Outer& outer : outer_loops()) {
      count *= static_cast<double>(outer.level.count);
    }
    return count;
  }

  /// Gives threads blocks of a reduction or a scan if the band has too few iterations for them.
  /// Returns its loop.
  const NestLoop* share_reduction() {
    // Blocks of columns are of one length, and as many for each thread.
    if (!is_threaded_ || groups_so_far() >= (walked_ != nullptr ? 1.0 : 2.0) * target_.cores) {
      return nullptr;
    }
    const NestLoop* loop = outer_reduction(nest_);
    if (!can_reduce_across_groups(nest_, loop)) {
      loop = divisible_sweep(nest_);
    }
    if (loop == nullptr || loop->trips < std::int64_t{2} * target_.cores ||
        steps_.kernel().find_loop(loop->name) == nullptr) {
      return nullptr;
    }
    // Short blocks also keep the rounding error of a long sum small.
    constexpr std::int64_t longest_sum = 1 << 14;
    // Each block leaves a row of totals, which one thread adds up.
    constexpr std::int64_t rows_for_totals = 256;
    const std::int64_t least =
        inner_.empty() ? 1 : std::min(rows_for_totals, loop->trips / (2L * target_.cores));
    const std::int64_t share =
        power_above(std::max(loop->trips / static_cast<std::int64_t>(2 * wanted_groups_), least));
    const std::int64_t block =
        loop->reduces && loop->is_leaf && inner_.empty() ? std::min(share, longest_sum) : share;
    const Steps::Parts parts = steps_.split(loop->name, block, "", "");
    strips_.insert(strips_.begin(), {parts.outer, {loop, ceil_div(loop->trips, block), block}});
    return loop;
  }

  /// The outermost loops that give enough groups go to the three axes of the grid.
  void order_loops() {
    const std::vector<Outer> outers = outer_loops();
    std::size_t count = 0;
    for (double groups = 1; is_threaded_ && count < std::min<std::size_t>(outers.size(), 3) &&
                            groups < 4 * wanted_groups_;
         ++count) {
      groups *= static_cast<double>(outers[count].level.count);
    }
    Symbols order;
    for (std::size_t k = 0; k < outers.size(); ++k) {
      if (k < count) {
        steps_.tag(outers[k].name, fmt::format("g.{}", count - 1 - k));
      } else {
        order.push_back(outers[k].name);
      }
    }
    // The loops of the band that are not free keep their order, around the tile if they are
    // outside it as written.
    Symbols later;
    for (const NestLoop& loop : nest_.loops) {
      if (loop.in_band && !loop.is_free && !loop.reduces &&
          steps_.kernel().find_loop(loop.name) != nullptr) {
        const auto is_around = [&](const NestLoop& other) {
          return other.is_free && loop.encloses(&other);
        };
        const auto moves_a_store = [&](const NestAccess& access) {
          return access.is_write && access.stride(&loop) != 0;
        };
        (std::ranges::any_of(nest_.loops, is_around) && !loop.is_sweep && loop.is_static &&
                 !inner_.empty() && std::ranges::any_of(nest_.accesses, moves_a_store)
             ? order
             : later)
            .push_back(loop.name);
      }
    }
    std::ranges::transform(inner_, std::back_inserter(order), &Outer::name);
    append(order, later);
    steps_.nest(order);
  }

  /// Loads that cross the lanes go through a transposed tile, a square of vectors at a time, so
  /// that memory is both read and written in long runs.
  void stage_loads() {
    const std::int64_t side = std::min<std::int64_t>(width_, target_.vector_bytes / 4);
    for (const NestAccess* load :
         knobs_.stage ? crossing_.loads : std::vector<const NestAccess*>{}) {
      const Steps::Fill fill =
          steps_.stage(*load, crossing_, swept_, Steps::Rows::transposed, width_);
      steps_.kernel() = add_cache_prefetch(steps_.kernel(), load->expr->name, fill.lanes, side);
      fetched_.push_back(load->expr->name);
      const Steps::Parts rows = steps_.split(fill.lanes, side, "", "", {0, 1});
      const Steps::Parts columns = steps_.split(fill.crossing, side, "", "", {0, 1});
      steps_.nest({rows.outer, columns.outer, rows.inner, columns.inner});
    }
  }

  void note_traversal() {
    if (!knobs_.stage || !has_tiles_ ||
        traffic_.footprint() < static_cast<double>(2 * target_.l2_bytes * target_.cores)) {
      return;
    }
    Traversal& traversal = mapped_.traversal.emplace();
    traversal.skipped = fetched_;
    append(traversal.skipped, mapped_.streamed);
    traversal.has_plain_stores = !is_sliding_ && walked_ == nullptr;
    for (const std::vector<Outer>& loops : {outer_loops(), inner_}) {
      for (const auto& [name, level] : loops) {
        if (level.loop == walked_ && level.step == 1) {
          traversal.lanes = walked_;
          traversal.length = level.count;
        } else if (level.loop->is_free) {
          traversal.outside.push_back(level);
        }
      }
    }
  }

  /// An output that the cache cannot keep is better not read into it first.
  void choose_streams(const Lanes& lanes) {
    const auto cache =
        static_cast<double>(std::max(target_.l3_bytes, target_.l2_bytes * target_.cores));
    // The rows of a transposed tile are too short for the processor to fetch them ahead.
    const double least = crossing_.other != nullptr ? cache / 8 : cache;
    if ((traffic_.footprint() > least) == knobs_.flip_streaming || !has_tiles_ || is_sliding_) {
      return;
    }
    for (const Symbol name : traffic_.written_once(lanes, crossing_.other != nullptr)) {
      if (problem_.kernel.variable(name).is_argument() &&
          problem_.kernel.users_of(name).size() == 1) {
        mapped_.streamed.push_back(name);
      }
    }
  }

  Steps& steps_;
  const Problem& problem_;
  const Target& target_;
  const Nest& nest_;
  const Knobs& knobs_;
  std::int64_t width_;
  Traffic traffic_;
  /// An OpenCL driver makes vectors of the innermost loop, and no register tiles.
  bool has_tiles_;
  bool is_threaded_ = false;
  double wanted_groups_ = 1;
  bool is_sliding_ = false;  ///< A tile's rows are not aligned alike, which streaming stores need.
  // The loops from the outside in.
  std::vector<Outer> strips_;
  std::vector<const NestLoop*> free_;  ///< Those that are not tiled.
  std::vector<Outer> tiles_;
  std::vector<Outer> inner_;
  Symbols fetched_;
  Crossing crossing_;
  const NestLoop* walked_ = nullptr;  ///< The lanes, if a sequential loop takes them through rows.
  Symbols swept_;                     ///< The loops within a transposed tile.
  Mapped mapped_;
};

}  // namespace

Mapped map_for_cpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs) {
  constexpr std::int64_t rows_at_once = 8;
  const bool is_skewed = nest.free_loops().empty() && knobs.restructure &&
                         skew_rows(steps, nest, scaled(rows_at_once, knobs.depth), "unr");
  return is_skewed ? Mapped{} : CpuMapper(steps, problem, nest, knobs).run(lanes);
}

}  // namespace treadle::schedule
