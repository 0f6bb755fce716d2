#include <algorithm>

#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/analysis/iteration.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/ir/matrix_instruction.hpp"
#include "treadle/transform/products.hpp"
#include "treadle/transform/reductions.hpp"
#include "treadle/transform/rules.hpp"

namespace treadle {
namespace {

/// The product that an update adds to its target, or null.
Expr added_product(const Statement& update) {
  const Expr& sum = update.value;
  if (update.targets.size() != 1 || !sum.is(Op::add) ||
      std::ranges::count(sum->operands, update.targets[0]) != 1) {
    return {};
  }
  const Expr& term = sum.operand(sum.operand(0) == update.targets[0] ? 1 : 0);
  return term.is(Op::multiply) && !mentions(term, base_access(update.targets[0])->name) ? term
                                                                                        : Expr();
}

const MatrixInstruction& instruction_for(const Kernel& typed, const Statement& update,
                                         const std::string& name) {
  const DType sum = type_of(typed, update.targets[0]);
  const auto fits = [&](const MatrixInstruction& instruction) {
    return sum == instruction.accumulator &&
           std::ranges::all_of(added_product(update)->operands, [&](const Expr& factor) {
             return type_of(typed, factor) == sum &&
                    (sum == instruction.operand ||
                     (factor.is(Op::cast) &&
                      type_of(typed, factor.operand(0)) == instruction.operand));
           });
  };
  if (!name.empty() && fits(matrix_instruction(name))) {
    return matrix_instruction(name);
  }
  for (const MatrixInstruction& instruction : matrix_instructions()) {
    // Rounding the factors to tf32 changes the result, so it must be asked for.
    if (name.empty() && instruction.unit == MatrixInstruction::Unit::warp &&
        instruction.operand != float32 && fits(instruction)) {
      return instruction;
    }
  }
  const Expr product = added_product(update);
  refuse(typed, update,
         fmt::format("{} adds products of {} and {} to {}",
                     name.empty() ? "no matrix instruction" : "not " + name + " but another",
                     type_of(typed, product.operand(0)), type_of(typed, product.operand(1)), sum),
         "use float64 throughout, float32(x)*float32(y) of halves, or float32 with "
         "instruction=\"mma.m16n8k8.tf32\"");
}

Kernel mark(const Kernel& kernel, const TensorizeOptions& options) {
  const Symbol summed = options.summed;
  const Loop& loop = whole_loop(kernel, summed);
  if (loop.tag.is_hardware() || loop.tag.is_lane()) {
    refuse(kernel, fmt::format("the summed loop '{}' is tagged {}", summed, loop.tag));
  }
  const Kernel plain = infer_types(kernel.rules().empty() ? kernel : expand_subst(kernel));
  const Selection selection(plain, options.within);
  const Kernel typed = realize_reduction(plain, {.within = options.within});
  KernelEditor editor(typed);
  int count = 0;
  for (const Statement* user : typed.users_of(summed)) {
    if (plain.find_statement(user->id) != nullptr && !selection.has(*user)) {
      continue;
    }
    if (added_product(*user).null() || !user->predicates.empty() ||
        mentions(user->targets[0], summed)) {
      refuse(
          kernel, *user,
          fmt::format("the statement is not an unconditional sum of products over '{}'", summed));
    }
    const MatrixInstruction& instruction = instruction_for(typed, *user, options.instruction);
    if (extent_of(typed, summed).most.value_or(1) % instruction.depth != 0) {
      refuse(kernel, *user,
             fmt::format("the length of '{}' must be a constant multiple of {} for {}", summed,
                         instruction.depth, instruction.name),
             fmt::format("split the loop by {}, and give its inner part", instruction.depth));
    }
    Statement update = *user;
    update.instruction = instruction.name;
    editor.set(std::move(update));
    ++count;
  }
  if (count == 0) {
    refuse(kernel, fmt::format("no selected statement sums over '{}'", summed));
  }
  Loop unrolled = typed.loop(summed);
  unrolled.tag = {TagKind::unroll};
  editor.set(std::move(unrolled));
  return editor.finish();
}

const Definition<TensorizeOptions> definition{
    "tensorize",
    Role::schedule,
    "Has a register tile's products done by a matrix instruction.",
    mark,
    {{"summed", &TensorizeOptions::summed, Need::required},
     {"instruction", &TensorizeOptions::instruction},
     {"within", &TensorizeOptions::within}}};

}  // namespace

Kernel tensorize(const Kernel& kernel, const TensorizeOptions& options) {
  return definition(kernel, options);
}

}  // namespace treadle
