#include <unordered_map>
#include <utility>

#include "lower/gpu/products.hpp"

namespace treadle::gpu {
namespace {

/// The variable that holds each element, which products may share.
using Loaded = std::unordered_map<Expr, Expr>;

class FragmentLoader {
 public:
  FragmentLoader(Work& work, const Product& product, Block& block, Loaded& loaded)
      : work_(work),
        product_(product),
        instruction_(*product.instruction),
        block_(block),
        loaded_(loaded) {}

  /// A lane loads from its own rows.
  Exprs left(std::size_t first_row) {
    Exprs fragment;
    for (int element = 0; element < instruction_.left_elements(); ++element) {
      const Place place = instruction_.left_place(0, element);
      const Substitution& row = product_.rows[first_row + static_cast<std::size_t>(place.row / 8)];
      const int lane_step = instruction_.left_place(1, element).column - place.column;
      const Expr held = load("left", substitute(product_.left, row), place.column, lane_step);
      fragment.push_back(product_.is_subtracted ? -held : held);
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
    const auto [held, is_new] = loaded_.try_emplace(substitute(operand, product_.summed, position));
    if (is_new) {
      held->second = work_.fresh(stem, operand->type);
      block_.emplace_back(declare_value(held->second->name, held->first));
    }
    return held->second;
  }

  Work& work_;
  const Product& product_;
  const MatrixInstruction& instruction_;
  Block& block_;
  Loaded& loaded_;
};

void add_instructions(Work& work, const Product& product, Block& body, Loaded& loaded) {
  const MatrixInstruction& instruction = *product.instruction;
  FragmentLoader loader(work, product, body, loaded);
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
}

}  // namespace

Block warp_products(Work& work, const std::vector<Product>& products) {
  Block body;
  Loaded loaded;
  for (const Product& product : products) {
    add_instructions(work, product, body, loaded);
  }
  const Product& product = products.front();
  return block_of(For{.iname = product.summed,
                      .begin = work.index(product.first),
                      .end = work.index(product.first + product.depth),
                      .body = std::move(body),
                      .tag = {TagKind::unroll},
                      .step = product.instruction->depth});
}

}  // namespace treadle::gpu
