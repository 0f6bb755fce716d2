// Threads, the order of loops and cache tiles. The back end chooses vectors and register tiles
// among the independent loops that it is given.

#include <algorithm>
#include <cstdlib>

#include "schedule/mapping.hpp"
#include "support/format.hpp"
#include "transform/editing.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/transform/staging.hpp"

namespace treadle::schedule {
namespace {

/// Instructions that outweigh waking the other threads.
constexpr double threaded_work = 1.6e5;
/// Groups for each thread, so that all end at about the same time.
constexpr std::int64_t groups_per_thread = 16;
/// A run of memory that is long enough for the processor to fetch ahead.
constexpr std::int64_t run_bytes = 8 << 10;
/// The side of a tile that is transposed, in elements and at most in bytes.
constexpr std::int64_t transpose_side = 256;
constexpr std::int64_t transpose_bytes = 1024;
constexpr std::int64_t shared_rows = 64;
constexpr std::int64_t record_parts = 8;

class CpuMapper {
 public:
  CpuMapper(Steps& steps, const Problem& problem, const Nest& nest, const Knobs& knobs)
      : steps_(steps),
        target_(problem.target),
        nest_(nest),
        knobs_(knobs),
        width_(lane_count(nest, problem.target)),
        free_(by_falling_stride(nest)) {}

  Mapped run(const Lanes& lanes) {
    is_threaded_ = target_.cores > 1 && instructions(nest_, target_) >= threaded_work;
    const NestLoop* band_lanes = lanes.size() == 1 && lanes[0]->is_free ? lanes[0] : nullptr;
    if (band_lanes != nullptr) {
      // The few parts of a record stay together, inside a loop over the records.
      Symbols parts;
      while (free_.size() > 1 && free_.back()->trips <= record_parts &&
             nest_.parallelism() > 64 * record_parts) {
        const NestLoop* part = free_.back();
        free_.pop_back();
        parts.insert(parts.begin(), part->name);
        band_lanes = band_lanes == part ? free_.back() : band_lanes;
      }
      tile_band(band_lanes);
      std::erase_if(parts, [&](Symbol part) {
        return contains(inner_, part) || steps_.kernel().find_loop(part) == nullptr;
      });
      append(inner_, parts);
    } else if (!free_.empty() && is_threaded_ &&
               (nest_.has_large_scratch || record_bytes(free_.back()) > 0)) {
      // Each group has a scratch array of its own, which should stay in the cache, and short
      // records are no work for a group.
      const auto rows = static_cast<std::int64_t>(nest_.parallelism() / wanted_groups());
      tile(free_.back(), power_above(rows), tiles_);
    }
    const NestLoop* shared = share_reduction();
    order_loops();
    for (const NestLoop* loop : lanes) {
      // The back end finds the lanes of the other reductions itself.
      if (loop->reduces && (loop->is_paired || loop == shared) && loop->trips >= 8 * width_) {
        steps_.split(steps_.kernel().parts_of(loop->name).back(),
                     scaled((loop->is_paired ? 2 : 4) * width_, knobs_.width), "", "vec", {0, 1});
      }
    }
    stage_loads();
    add_hints(lanes);
    choose_streams(crossing_.other != nullptr ? Lanes{crossing_.lanes} : lanes);
    return mapped_;
  }

 private:
  struct Outer {
    Symbol name;
    std::int64_t trips = 1;
  };

  [[nodiscard]] double wanted_groups() const {
    return is_threaded_ ? static_cast<double>(groups_per_thread * target_.cores) : 1;
  }

  /// Splits a free loop. The outer part joins `outers`, and the inner part goes innermost.
  Symbol tile(const NestLoop* loop, std::int64_t length, std::vector<Outer>& outers,
              const std::string& tag = {}, std::pair<int, int> slabs = {0, 0},
              bool must_split = false) {
    std::erase(free_, loop);
    if (length >= loop->trips && tag.empty() && slabs.first == 0 && !must_split) {
      return inner_.emplace_back(loop->name);
    }
    const Steps::Parts parts = steps_.split(loop->name, length, "", tag, slabs);
    if (!parts.outer.empty()) {
      outers.push_back({parts.outer, ceil_div(loop->trips, length)});
    }
    return inner_.emplace_back(parts.inner);
  }

  /// The bytes for each iteration of `loop` of the reads that stay the same along `sharing`.
  [[nodiscard]] double shared_bytes(const NestLoop* loop, const NestLoop* sharing) const {
    double bytes = 1;
    for (const NestAccess& access : nest_.accesses) {
      if (access.stride(sharing) == 0 && access.stride(loop) != 0) {
        double elements = 1;
        for (const auto& [moving, stride] : access.strides) {
          elements *= moving->is_free ? 1 : static_cast<double>(moving->trips);
        }
        bytes += elements * static_cast<double>(access.bytes);
      }
    }
    return bytes;
  }

  /// The sequential loop that takes `access` through many rows, each of which it touches only once.
  [[nodiscard]] const NestLoop* walked_loop(const NestAccess& access, const NestLoop* lanes) const {
    constexpr std::int64_t followed_streams = 16;
    const auto walk = std::ranges::find_if(access.strides, [&](const auto& step) {
      return !step.first->is_free && step.first->trips > followed_streams;
    });
    const bool walks = walk != access.strides.end() && lanes->trips >= 4 * width_ &&
                       access.stride(lanes) == 1 && access.footprint() * 2 > access.visits() &&
                       nest_.footprint() > static_cast<double>(target_.l2_bytes);
    return walks ? walk->first : nullptr;
  }

  /// Long runs of each row, unless a second walk can find shorter ones still in the cache.
  [[nodiscard]] std::int64_t walked_length(const NestLoop* lanes) const {
    std::int64_t bytes = run_bytes;
    for (const NestAccess& access : nest_.accesses) {
      const NestLoop* walk = walked_loop(access, lanes);
      const auto walks_again = [&](const NestAccess& other) {
        return other.expr->name == access.expr->name && other.loop != access.loop &&
               walked_loop(other, lanes) != nullptr;
      };
      if (walk != nullptr && std::ranges::any_of(nest_.accesses, walks_again)) {
        const std::int64_t fitting = power_above(target_.l2_bytes / (2 * walk->trips));
        bytes =
            fitting >= std::int64_t{4} * target_.vector_bytes ? std::min(bytes, fitting) : bytes;
      }
    }
    return bytes / nest_.element_bytes;
  }

  /// Several rows at once share the loads of their windows, which are unrolled along the rows
  /// alone: with every weight in a register, there would be none for the loads.
  void slide(const NestLoop* rows) {
    constexpr std::int64_t tile_rows = 8;
    is_sliding_ = true;
    tile(rows, std::min(scaled(tile_rows, knobs_.depth), rows->trips), tiles_, "ilp");
    Symbols order;
    Symbol unrolled;
    for (const NestLoop& loop : nest_.loops) {
      const auto moves_as_rows = [&](const NestAccess& access) {
        return access.stride(&loop) != 0 && access.stride(&loop) == access.stride(rows);
      };
      if (loop.reduces && loop.most && unrolled.empty() &&
          std::ranges::any_of(nest_.accesses, moves_as_rows)) {
        unrolled = loop.name;
      } else if (loop.reduces && !loop.holds_statements && loop.is_parallel) {
        order.push_back(loop.name);
      }
    }
    steps_.tag(unrolled, "unr");
    order.push_back(unrolled);
    if (std::ranges::count(nest_.loops, true, &NestLoop::is_leaf) == 1) {
      steps_.nest(order);
    }
  }

  /// Keeps the planes that a stencil comes back to in the cache, by taking strips of them.
  void tile_planes() {
    if (free_.size() < 2) {
      return;
    }
    const auto revisited = std::ranges::find_if(nest_.accesses, [&](const NestAccess& access) {
      return access.stride(free_[0]) != 0 &&
             std::ranges::any_of(nest_.accesses, [&](const NestAccess& other) {
               return other.expr->name == access.expr->name && !(other.expr == access.expr);
             });
    });
    constexpr double planes_kept = 8;
    const double plane = planes_kept * nest_.footprint() / static_cast<double>(free_[0]->trips);
    const auto strips = static_cast<std::int64_t>(plane / static_cast<double>(target_.l2_bytes));
    if (revisited != nest_.accesses.end() && strips > 1) {
      constexpr std::int64_t least_rows = 16;
      tile(free_[1],
           std::max(scaled(power_above(free_[1]->trips / strips), knobs_.depth), least_rows),
           strips_);
    }
  }

  void tile_band(const NestLoop* lanes) {
    if (nest_.footprint() > static_cast<double>(target_.l2_bytes)) {
      crossing_ = crossing_of(nest_, lanes);
      lanes = crossing_.lanes;
    }
    std::erase(free_, lanes);
    const NestLoop* sliding = sliding_loop(nest_, lanes);
    const NestLoop* sharing = sharing_loop(nest_, lanes);
    const std::pair<int, int> slabs = edge_slabs(nest_, lanes);
    std::int64_t length = power_above(lanes->trips);
    std::string tag;
    std::vector<Outer> last_tiles;
    if (crossing_.other != nullptr) {
      const bool is_staged = knobs_.stage && !crossing_.loads.empty();
      length = is_staged ? transpose_side : transpose_side / 4;
      const std::int64_t row = std::min(length, transpose_bytes / nest_.element_bytes);
      // Each run of the loads continues in the next group.
      std::vector<Outer> fastest;
      swept_.push_back(
          tile(crossing_.other, scaled(row, knobs_.depth), fastest, {}, {0, 0}, is_staged));
      swept_.push_back(tile(lanes, scaled(length, knobs_.width), tiles_, {}, {0, 0}, is_staged));
      append(tiles_, fastest);
      return;
    }
    if (sliding != nullptr && sharing == nullptr && lanes->trips >= width_) {
      slide(sliding);
      length = width_;
      tag = "vec";
    } else if (sliding != nullptr && sharing != nullptr && lanes->trips >= 4 * width_) {
      // The back end would unroll the window and leave no registers for a tile.
      tile(sharing, std::min(scaled(target_.vector_registers / 5, knobs_.depth), sharing->trips),
           last_tiles, "ilp");
      length = 4 * width_;
      tag = "vec";
      is_sliding_ = true;
    } else if (sharing != nullptr) {
      const auto fitting = static_cast<std::int64_t>(static_cast<double>(target_.l1_bytes) /
                                                     shared_bytes(lanes, sharing));
      length = std::max(power_above(fitting) / 2, 4 * width_);
      tile(sharing, scaled(shared_rows, knobs_.depth), tiles_);
    } else if (!lanes->bounds_inner &&
               std::ranges::any_of(nest_.accesses, [&](const NestAccess& access) {
                 return walked_loop(access, lanes) != nullptr;
               })) {
      length = walked_length(lanes);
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
    const double wanted = tag.empty() ? wanted_groups() : 2.0 * target_.cores;
    while (length > 4 * width_ && !splits_reduction &&
           groups_so_far() * static_cast<double>(ceil_div(lanes->trips, length)) < wanted) {
      length /= 2;
    }
    tile(lanes, length, tiles_, tag, slabs);
    append(tiles_, last_tiles);
  }

  [[nodiscard]] std::vector<Outer> outer_loops() const {
    std::vector<Outer> order = strips_;
    for (const NestLoop* loop : free_) {
      order.push_back({loop->name, loop->trips});
    }
    append(order, tiles_);
    return order;
  }

  [[nodiscard]] double groups_so_far() const {
    double count = 1;
    for (const Outer& outer : outer_loops()) {
      count *= static_cast<double>(outer.trips);
    }
    return count;
  }

  /// Gives threads blocks of a reduction or a scan if the band has too few iterations for them.
  /// Returns its loop.
  const NestLoop* share_reduction() {
    if (!is_threaded_ || groups_so_far() >= 2.0 * target_.cores) {
      return nullptr;
    }
    const NestLoop* loop = outer_reduction(nest_);
    if (!can_reduce_across_groups(nest_, loop)) {
      loop = divisible_sweep(nest_);
    }
    if (loop == nullptr || loop->trips < std::int64_t{2} * target_.cores) {
      return nullptr;
    }
    // Short blocks also keep the rounding error of a long sum small.
    constexpr std::int64_t longest_sum = 1 << 14;
    const std::int64_t share =
        power_above(loop->trips / static_cast<std::int64_t>(2 * wanted_groups()));
    const std::int64_t block =
        loop->reduces && loop->is_leaf && inner_.empty() ? std::min(share, longest_sum) : share;
    const Steps::Parts parts = steps_.split(loop->name, block, "", "");
    strips_.insert(strips_.begin(), {parts.outer, ceil_div(loop->trips, block)});
    return loop;
  }

  /// The outermost loops that give enough groups go to the three axes of the grid.
  void order_loops() {
    const std::vector<Outer> outers = outer_loops();
    std::size_t count = 0;
    for (double groups = 1; is_threaded_ && count < std::min<std::size_t>(outers.size(), 3) &&
                            groups < 4 * wanted_groups();
         ++count) {
      groups *= static_cast<double>(outers[count].trips);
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
        (std::ranges::any_of(nest_.loops, is_around) && !loop.is_sweep && loop.is_static &&
                 !inner_.empty()
             ? order
             : later)
            .push_back(loop.name);
      }
    }
    append(order, inner_);
    append(order, later);
    steps_.nest(order);
  }

  /// Loads that cross the lanes go through a transposed tile, a square of vectors at a time, so
  /// that memory is both read and written in long runs.
  void stage_loads() {
    for (const NestAccess* load :
         knobs_.stage ? crossing_.loads : std::vector<const NestAccess*>{}) {
      const Steps::Fill fill =
          steps_.stage(*load, crossing_, swept_, Steps::Rows::transposed, width_);
      steps_.kernel() = add_cache_prefetch(steps_.kernel(), load->expr->name, fill.lanes, width_);
      fetched_.push_back(load->expr->name);
      const Steps::Parts rows = steps_.split(fill.lanes, width_, "", "", {0, 1});
      const Steps::Parts columns = steps_.split(fill.crossing, width_, "", "", {0, 1});
      steps_.nest({rows.outer, columns.outer, rows.inner, columns.inner});
    }
  }

  /// Asks, once for each array, for what the loads that `is_chosen` takes need `distance` later.
  template <class Test>
  void fetch_ahead(const NestLoop* loop, std::int64_t distance, const Test& is_chosen) {
    Kernel& kernel = steps_.kernel();
    for (const NestAccess& access : nest_.accesses) {
      const Symbol name = access.expr->name;
      const auto is_irregular = [](const auto& step) { return step.second == irregular; };
      if (knobs_.stage && !loop->is_sweep && access.stride(loop) != 0 && !kernel.is_written(name) &&
          std::ranges::none_of(access.strides, is_irregular) && !contains(fetched_, name) &&
          is_chosen(access)) {
        fetched_.push_back(name);
        kernel = add_cache_prefetch(kernel, name, kernel.parts_of(loop->name).back(), distance,
                                    "id:" + access.statement.str());
      }
    }
  }

  /// The processor follows a few long runs of memory by itself, and needs hints for the rest.
  void add_hints(const Lanes& lanes) {
    if (nest_.footprint() < static_cast<double>(2 * target_.l2_bytes * target_.cores)) {
      return;
    }
    for (const NestLoop& loop : nest_.loops) {
      fetch_ahead(&loop, 2, [&](const NestAccess& access) {
        return walked_ != nullptr && walked_loop(access, walked_) == &loop;
      });
    }
    if (crossing_.other != nullptr) {
      fetch_ahead(crossing_.other, 2,
                  [&](const NestAccess& access) { return access.stride(crossing_.lanes) == 1; });
    }
    const NestLoop* rows = nest_.band_end();
    if (rows == nullptr || !rows->is_free) {
      return;
    }
    if (const std::int64_t bytes = record_bytes(rows); bytes > 0) {
      fetch_ahead(rows, power_above(run_bytes / bytes), [&](const NestAccess& access) {
        return access.stride(rows) * access.bytes == bytes;
      });
    } else if (lanes.size() > 1) {
      // Of several walks along a row, that with the most arithmetic fetches the next row.
      const NestLoop* heaviest = std::ranges::max(lanes, {}, [](const NestLoop* loop) {
        return loop->operations * (loop->reduces ? 2 : 1);
      });
      fetch_ahead(rows, 1, [&](const NestAccess& access) {
        return access.loop == heaviest && access.stride(heaviest) == 1 &&
               heaviest->trips * access.bytes < target_.l2_bytes / 8;
      });
    }
  }

  /// The size of the short records, one for each iteration of `rows`, that make up most of what the
  /// nest reads, each element once; 0 if there are none.
  [[nodiscard]] std::int64_t record_bytes(const NestLoop* rows) const {
    constexpr std::int64_t line_bytes = 64;
    constexpr std::int64_t longest_record = 1024;
    for (const NestAccess& access : nest_.accesses) {
      const std::int64_t stride = access.stride(rows);
      if (!access.is_write && stride <= longest_record / access.bytes &&
          stride * access.bytes > line_bytes && access.footprint() * 2 > access.visits() &&
          access.footprint() * static_cast<double>(2 * access.bytes) > nest_.footprint()) {
        return stride * access.bytes;
      }
    }
    return 0;
  }

  /// An output that the cache cannot keep is better not read into it first.
  void choose_streams(const Lanes& lanes) {
    const auto cache =
        static_cast<double>(std::max(target_.l3_bytes, target_.l2_bytes * target_.cores));
    // The rows of a transposed tile are too short for the processor to fetch them ahead.
    const double least = crossing_.other != nullptr ? cache / 8 : cache;
    if ((nest_.footprint() > least) == knobs_.flip_streaming || target_.backend != Backend::cpu ||
        is_sliding_) {
      return;
    }
    for (const NestAccess& access : nest_.accesses) {
      const auto is_along = [&](const NestLoop* loop) {
        return access.stride(loop) == 1 && loop->trips >= 4 * width_;
      };
      const auto is_other_use = [&](const NestAccess& other) {
        return &other != &access && other.expr->name == access.expr->name;
      };
      if (access.is_write && !access.is_atomic && access.footprint() >= access.visits() &&
          access.footprint() * static_cast<double>(access.bytes) > nest_.footprint() / 16 &&
          std::ranges::any_of(lanes, is_along) &&
          std::ranges::none_of(nest_.accesses, is_other_use)) {
        mapped_.streamed.push_back(access.expr->name);
      }
    }
  }

  Steps& steps_;
  const Target& target_;
  const Nest& nest_;
  const Knobs& knobs_;
  std::int64_t width_;
  bool is_threaded_ = false;
  bool is_sliding_ = false;  ///< A tile's rows are not aligned alike, which streaming stores need.
  // The loops from the outside in.
  std::vector<Outer> strips_;
  std::vector<const NestLoop*> free_;  ///< Those that are not tiled.
  std::vector<Outer> tiles_;
  Symbols inner_;
  Symbols fetched_;
  Crossing crossing_;
  const NestLoop* walked_ = nullptr;  ///< The lanes, if a sequential loop takes them through rows.
  Symbols swept_;                     ///< The loops within a transposed tile.
  Mapped mapped_;
};

}  // namespace

Mapped map_for_cpu(Steps& steps, const Problem& problem, const Nest& nest, const Lanes& lanes,
                   const Knobs& knobs) {
  return CpuMapper(steps, problem, nest, knobs).run(lanes);
}

}  // namespace treadle::schedule
