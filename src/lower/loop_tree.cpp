#include "lower/loop_tree.hpp"

#include "support/format.hpp"
#include "treadle/analysis/functions.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/limits.hpp"

namespace treadle::lowering {

using namespace lowered;

Storage storage_of(const Plan& plan, ExpressionLowerer& expressions, Symbol temporary) {
  const Variable& declared = plan.kernel().variable(temporary);
  const Home& home = plan.homes.at(temporary);
  // An array that is never touched may have no elements, which C does not allow.
  const Expr size = as_integer(home.size).value_or(1) < 1 ? Expr(1) : home.size;
  return {.name = temporary,
          .type = declared.dtype,
          .space = home.space,
          .size = size.null() ? size : expressions.index(size),
          .initializer = declared.initializer,
          .read_only = !plan.kernel().is_written(temporary),
          .alignment = declared.alignment,
          .swizzle_bytes = declared.swizzle_bytes};
}

TreeBuilder::TreeBuilder(Plan& plan, ExpressionLowerer& expressions, OnLaunch on_launch)
    : plan_(plan),
      kernel_(plan.kernel()),
      expressions_(expressions),
      on_launch_(std::move(on_launch)) {}

Block TreeBuilder::body_of(const Scope& scope) {
  Block block;
  block.reserve(scope.declared.size() + scope.items.size());
  for (const Symbol name : scope.declared) {
    block.emplace_back(Declare{storage_of(plan_, expressions_, name)});
  }
  add_items(block, scope.items, false);
  return block;
}

void TreeBuilder::add_item(Block& block, const Item& item) {
  if (item.kind == Item::Kind::statement) {
    add_statement(block, item.index);
    return;
  }
  const Scope& scope = plan_.scopes[item.index];
  if (scope.iname.empty() && scope.grid) {
    unrolled_ = 0;
    std::ranges::move(on_launch_(plan_.grids[*scope.grid]), std::back_inserter(block));
  } else {
    add_loop(block, scope);
  }
}

void TreeBuilder::add_statement(Block& block, std::size_t number) {
  const Statement& statement = plan_.statement(number);
  if (!does_work(number)) {
    return;
  }
  unrolled_ += copies_ - 1;
  if (unrolled_ > limits::unrolled_statements) {
    throw Error(
        {.code = ErrorCode::limit,
         .message = fmt::format("kernel '{}': unrolling makes more than {} statements",
                                kernel_.name(), limits::unrolled_statements),
         .place = place_of(statement),
         .help = "split the loops tagged unr, ilp or vec, and unroll the inner parts alone"});
  }
  expressions_.enter(number);
  if (statement.kind == StatementKind::prefetch) {
    block.emplace_back(Prefetch{expressions_.address(statement.value)});
    return;
  }
  if (statement.targets.empty()) {
    block.emplace_back(Effect{expressions_.value(statement.value)});
    return;
  }
  const Exprs results = results_of(statement.value);
  if (results.size() < statement.targets.size()) {
    throw Error({.code = ErrorCode::definition,
                 .message = fmt::format("kernel '{}': {} targets are assigned {} value(s)",
                                        kernel_.name(), statement.targets.size(), results.size()),
                 .place = place_of(statement)});
  }
  Block stores;
  for (std::size_t k = 0; k < statement.targets.size(); ++k) {
    const Expr target = expressions_.value(statement.targets[k]);
    Expr value = expressions_.value_as(target->type, results[k]);
    if (statement.targets.size() > 1) {
      const Symbol held = fmt::format("{}.{}", statement.id, k);
      block.emplace_back(Declare{{.name = held, .type = value->type}, value});
      value = variable(held, value->type);
    }
    const Variable& written = kernel_.variable(base_access(target)->name);
    stores.emplace_back(
        Assign{.target = target,
               .value = value,
               .atomic = statement.atomic && plan_.space_of(written.name) != AddressSpace::private_,
               .streaming = written.streaming,
               .asynchronous = statement.asynchronous,
               .instruction = statement.instruction});
  }
  std::ranges::move(stores, std::back_inserter(block));
}

}  // namespace treadle::lowering
