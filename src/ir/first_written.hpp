#pragma once

#include "treadle/ir/statement.hpp"

namespace treadle {

/// For messages: `expr` with the loops that were split put together again in its subscripts.
[[nodiscard]] Expr as_first_written(const Statement& statement, const Expr& expr);

}  // namespace treadle
