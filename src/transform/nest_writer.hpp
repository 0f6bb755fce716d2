#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// Writes derived statements into a kernel from top to bottom, in loops that it makes for them.
class NestWriter {
 public:
  /// The statements go before `model`, and take its loops, dependencies and line.
  NestWriter(KernelEditor& editor, const Statement& model);

  using Bounds = std::function<Exprs(const Expr& loop)>;
  /// A loop from 0 with a domain of its own, or just 0 if `length` is one. With no length, `bounds`
  /// alone limit it.
  [[nodiscard]] Expr add_loop(std::string_view stem, std::optional<std::int64_t> length, Tag tag,
                              const Bounds& bounds = {});
  /// Puts the statements that follow inside these loops, outermost first.
  void enter(const Exprs& loops);
  void leave(const Exprs& loops);

  [[nodiscard]] Symbol declare(std::string_view stem, const Exprs& extents, Variable temporary);

  /// Puts `statement` after the latest, inside the loops that are entered and then `loops`.
  void place(Statement& statement, const Exprs& loops);
  /// Places a new statement, which becomes the latest.
  void add(Statement statement, const Exprs& loops);

 private:
  KernelEditor& editor_;
  Symbol first_;
  int line_;
  Symbols open_;
  Symbols latest_;
};

}  // namespace treadle
