#include <utility>

#include "lower/gpu/products.hpp"

namespace treadle::gpu {
namespace {

class FragmentLoader {
 public:
  FragmentLoader(Work& work, const Product& product, Block& block)
      : work_(work), product_(product), instruction_(*product.instruction), block_(block) {}

  /// A lane loads from its own rows.
  Exprs left(std::size_t first_row) {
    Exprs fragment;
    for (int element = 0; element < instruction_.left_elements(); ++element) {
      const Place place = instruction_.left_place(0, element);
      const Substitution& row = product_.rows[first_row + static_cast<std::size_t>(place.row / 8)];
      const int lane_step = instruction_.left_place(1, element).column - place.column;
      fragment.push_back(load("left", substitute(product_.left, row), place.column, lane_step));
    }
    return fragment;
  }

  /// A lane loads column `lane / 4`, which is one of the two that another work item owns.
  Exprs right(std::size_t first_column) {
    const Expr is_second = work_.item_digit(4, 2);
    Substitution column = product_.columns[first_column];
    for (auto& [iname, value] : column) {
      const std::int64_t gap =
          product_.columns[first_column + 1].at(iname)->integer - value->integer;
      value = gap == 0 ? value : value + work_.index(gap) * is_second;
    }
    const Expr own_id = work_.local_id(product_.column_axis);
    const Expr operand = rewrite(substitute(product_.right, column), [&](const Expr& node) {
      return node == own_id ? own_id - work_.item_digit(1, 4) + work_.item_digit(8, 4) : node;
    });
    Exprs fragment;
    for (int element = 0; element < instruction_.right_elements(); ++element) {
      const int term = instruction_.right_place(0, element).row;
      fragment.push_back(
          load("right", operand, term, instruction_.right_place(1, element).row - term));
    }
    return fragment;
  }

 private:
  Expr load(std::string_view stem, const Expr& operand, int term, int lane_step) {
    const Expr position = variable(product_.summed, work_.index_type()) + work_.index(term) +
                          work_.index(lane_step) * work_.item_digit(1, 4);
    Expr held = work_.fresh(stem, operand->type);
    block_.emplace_back(declare_value(held->name, substitute(operand, product_.summed, position)));
    return held;
  }

  Work& work_;
  const Product& product_;
  const MatrixInstruction& instruction_;
  Block& block_;
};

}  // namespace

Block warp_products(Work& work, const Product& product) {
  const MatrixInstruction& instruction = *product.instruction;
  Block body;
  FragmentLoader loader(work, product, body);
  std::vector<Exprs> rights;
  for (std::size_t column = 0; column < product.columns.size(); column += 2) {
    rights.push_back(loader.right(column));
  }
  const auto rows_at_once = static_cast<std::size_t>(instruction.rows / 8);
  for (std::size_t row = 0; row < product.rows.size(); row += rows_at_once) {
    const Exprs left = loader.left(row);
    for (std::size_t pair = 0; pair < rights.size(); ++pair) {
      Exprs operands{product.instruction_number()};
      for (int element = 0; element < instruction.accumulator_elements(); ++element) {
        const Place place = MatrixInstruction::accumulator_place(0, element);
        operands.push_back(
            product.accumulator_at(row + static_cast<std::size_t>(place.row / 8),
                                   2 * pair + static_cast<std::size_t>(place.column)));
      }
      operands.insert(operands.end(), left.begin(), left.end());
      operands.insert(operands.end(), rights[pair].begin(), rights[pair].end());
      body.push_back(effect(Intrinsic::warp_product, std::move(operands)));
    }
  }
  return block_of(For{.iname = product.summed,
                      .begin = work.index(product.first),
                      .end = work.index(product.first + product.depth),
                      .body = std::move(body),
                      .tag = {TagKind::unroll},
                      .step = instruction.depth});
}

}  // namespace treadle::gpu
