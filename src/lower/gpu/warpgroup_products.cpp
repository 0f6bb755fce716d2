#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "lower/gpu/products.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"

namespace treadle::gpu {
namespace {

constexpr std::int64_t line_elements = 64;  // 128 bytes
constexpr std::int64_t rows_at_once = 64;
constexpr std::int64_t most_columns = 256;
constexpr std::int64_t terms_at_once = 16;

/// The offset of an operand's element for a row or a column, and for a term.
using Offsets = std::function<std::int64_t(std::int64_t, std::int64_t)>;

/// Eight lines of 128 bytes make a block. Lines run along the terms, or across them if transposed.
struct Layout {
  std::int64_t start = 0;
  bool is_transposed = false;
  std::int64_t leading = 8;  ///< Elements to the next 64 columns, if transposed.
  std::int64_t stride = 0;   ///< Elements to the next eight lines.

  [[nodiscard]] std::int64_t offset(std::int64_t place, std::int64_t term) const {
    return start + (is_transposed ? place % line_elements + place / line_elements * leading +
                                        term % 8 * line_elements + term / 8 * stride
                                  : place % 8 * line_elements + place / 8 * stride + term);
  }
};

std::optional<Layout> layout_of(const Offsets& offset, std::int64_t count) {
  constexpr std::int64_t block = 8 * line_elements;
  Layout layout{.start = offset(0, 0), .is_transposed = offset(0, 1) != offset(0, 0) + 1};
  layout.stride = layout.is_transposed ? offset(0, 8) - layout.start
                  : count > 8          ? offset(8, 0) - layout.start
                                       : block;
  if (layout.is_transposed) {
    layout.leading = count > line_elements ? offset(line_elements, 0) - layout.start : block;
  }
  const std::int64_t skew = layout.start % block;
  const bool is_aligned = layout.is_transposed ? skew == 0 && layout.leading % block == 0
                                               : skew < line_elements && skew % terms_at_once == 0;
  if (!is_aligned || layout.stride % block != 0 || layout.stride < 0 || layout.leading < 0) {
    return {};
  }
  for (std::int64_t k = 0; k < count * terms_at_once; ++k) {
    if (offset(k % count, k / count) != layout.offset(k % count, k / count)) {
      return {};
    }
  }
  return layout;
}

class Issuer {
 public:
  Issuer(Work& work, const Product& product, Expr warpgroup)
      : work_(work), product_(product), warpgroup_(std::move(warpgroup)) {
    const auto& size = work.launch().group_size;
    if (product.column_axis != 0 || product.row_axis != 1 || size[0] != 4 || size[1] != 8 ||
        size[2] % 4 != 0 || 4 * std::ssize(product.columns) > most_columns) {
      refuse(work, product.accumulator,
             "wgmma needs groups of 4 (columns) by 8 (rows) by a multiple of 4 (rows), and at most "
             "256 columns");
    }
    left_ = checked_index(product.left, 0);
    right_ = checked_index(product.right, 2);
  }

  void issue(Block& block, Exprs& accumulators) {
    for (std::int64_t term = product_.first; term < product_.first + product_.depth;
         term += terms_at_once) {
      const Layout right =
          fitted(product_.right, 4 * std::ssize(product_.columns), [&](auto column, auto k) {
            return offset(right_,
                          product_.columns[static_cast<std::size_t>(column / 8 * 2 + column % 2)],
                          {column % 8 / 2, 0, 0}, term + k);
          });
      for (std::size_t row = 0; row < product_.rows.size(); row += 2) {
        const auto [left, start] = left_tile(row, term);
        Exprs operands{product_.instruction_number(),
                       descriptor(product_.left, start, left),
                       descriptor(product_.right, work_.index(right.start), right),
                       left.is_transposed,
                       right.is_transposed,
                       true};
        for (std::size_t k = 0; k < 2 * product_.columns.size(); ++k) {
          operands.push_back(product_.accumulator_at(row + k / 2 % 2, k / 4 * 2 + k % 2));
          if (term == product_.first && std::ranges::count(accumulators, operands.back()) == 0) {
            accumulators.push_back(operands.back());
          }
        }
        block.push_back(effect(Intrinsic::warpgroup_product, std::move(operands)));
      }
    }
  }

 private:
  /// The factor's subscript, with a variable for each local id.
  Expr checked_index(const Expr& factor, std::size_t foreign_axis) {
    const Storage* array = factor.is(Op::flat) ? work_.local_array(factor->name) : nullptr;
    const auto is_foreign = [&](const Expr& node) {
      return node.is(Op::variable)
                 ? node->name != product_.summed && !product_.rows[0].contains(node->name) &&
                       !product_.columns[0].contains(node->name)
                 : is_access(node) || node.is(Op::group_id) || node == work_.local_id(foreign_axis);
    };
    if (array == nullptr || array->swizzle_bytes != 2 * line_elements ||
        any_node(factor.operand(0), is_foreign)) {
      refuse(work_, product_.accumulator,
             fmt::format(
                 "wgmma reads whole tiles in local memory, swizzled by 128 bytes, and {} is none",
                 factor),
             "make the tiles with tile_product");
    }
    return rewrite(factor.operand(0), [&](const Expr& node) {
      return node.is(Op::local_id) ? variable(ids_.at(static_cast<std::size_t>(node->integer)))
                                   : node;
    });
  }

  [[nodiscard]] std::int64_t offset(const Expr& index, const Substitution& lanes,
                                    std::array<std::int64_t, 3> ids, std::int64_t term) const {
    return evaluate(index, [&](Symbol name) {
      const auto* id = std::ranges::find(ids_, name);
      return id != ids_.end()          ? ids.at(static_cast<std::size_t>(id - ids_.begin()))
             : name == product_.summed ? term
                                       : lanes.at(name)->integer;
    });
  }

  [[nodiscard]] Layout fitted(const Expr& factor, std::int64_t count,
                              const Offsets& offsets) const {
    const auto layout = layout_of(offsets, count);
    if (!layout) {
      refuse(work_, product_.accumulator,
             fmt::format("wgmma needs '{}' in lines of 64 elements, in the order of the work items",
                         factor->name),
             "make the tiles with tile_product");
    }
    return *layout;
  }

  /// The layout of 64 rows, and where those of this warpgroup start.
  [[nodiscard]] std::pair<Layout, Expr> left_tile(std::size_t first_row, std::int64_t term) const {
    Layout first;
    std::int64_t step = 0;
    for (std::int64_t group = 0; group < work_.launch().group_size[2] / 4; ++group) {
      const Layout own = fitted(product_.left, rows_at_once, [&](auto row, auto k) {
        return offset(left_, product_.rows[first_row + static_cast<std::size_t>(row / 8 % 2)],
                      {0, row % 8, 4 * group + row / 16}, term + k);
      });
      first = group == 0 ? own : first;
      step = group == 1 ? own.start - first.start : step;
      if (own.start != first.start + group * step || own.stride != first.stride ||
          own.is_transposed != first.is_transposed) {
        refuse(work_, product_.accumulator, "wgmma needs the rows of the warpgroups evenly spaced");
      }
    }
    return {first, work_.index(step) * warpgroup_ + work_.index(first.start)};
  }

  static Expr descriptor(const Expr& factor, const Expr& start, const Layout& layout) {
    return intrinsic(Intrinsic::descriptor,
                     {with_operands(factor, {start}), 2 * layout.leading, 2 * layout.stride},
                     uint64);
  }

  Work& work_;
  const Product& product_;
  Expr warpgroup_;
  std::array<Symbol, 3> ids_{"l.0", "l.1", "l.2"};
  Expr left_;
  Expr right_;
};

}  // namespace

Block warpgroup_products(Work& work, const std::vector<Product>& products) {
  Block block;
  Exprs accumulators;
  for (const Product& product : products) {
    Issuer(work, product, work.warpgroup()).issue(block, accumulators);
  }
  const Node pin = effect(Intrinsic::pin, std::move(accumulators));
  block.insert(block.begin(), {pin, effect(Intrinsic::begin_products)});
  block.insert(block.end(),
               {effect(Intrinsic::commit_products), effect(Intrinsic::await_products, {0}), pin});
  return block;
}

}  // namespace treadle::gpu
