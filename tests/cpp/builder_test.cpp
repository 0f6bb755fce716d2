#include "treadle/parse/builder.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "treadle/analysis/integers.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

namespace treadle {
namespace {

TEST(Builder, MakesWhatTheTextDoes) {
  KernelBuilder builder({.name = "rows"});
  const Expr i = builder.add_loop("i", 0, variable("n"));
  const Expr j = builder.add_loop("j", 0, 3);
  const ArrayName a = builder.array(global_arg("a", float32));
  const ArrayName y{"y"};
  builder.begin_for("i");
  const Expr t = builder.define(variable("t"), sum("j", a(i, j)));
  builder.begin_if(t > 0);
  builder.assign(y(i), 2 * t, {.id = "store"});
  builder.end();
  builder.end();

  const Kernel written = make_kernel("{[i, j]: 0 <= i < n and 0 <= j < 3}",
                                     {"<> t = sum(j, a[i, j])", "y[i] = 2*t {id=store, if=t > 0}"},
                                     {global_arg("a", float32)}, {.name = "rows"});
  EXPECT_EQ(canonical_text(builder.build()), canonical_text(written));
  EXPECT_EQ(infer_types(written).variable("y").dtype, float32);
}

TEST(Builder, RefusesAMalformedStatement) {
  KernelBuilder builder;
  builder.assign(variable("a") + 1, 2);
  EXPECT_THROW(static_cast<void>(builder.build()), Error);
}

TEST(MakeKernel, AsksNoSolverAboutBoxes) {
  std::vector<std::string> domains;
  std::vector<std::string> statements;
  for (int k = 1; k <= 100; ++k) {
    domains.push_back(fmt::format("{{[i{0}]: 0 <= i{0} < n}}", k));
    statements.push_back(fmt::format("v{0}[i{0}] = x[i{0} + {0}]", k));
  }
  const SolverCalls before = solver_calls();
  const Kernel kernel = make_kernel(domains, statements);
  EXPECT_EQ(solver_calls().fast + solver_calls().exact, before.fast + before.exact);
  EXPECT_EQ(to_string(kernel.variable("x").axes[0].extent), "n + 100");
}

TEST(Types, WritesEveryConversion) {
  const Kernel kernel = make_kernel("{[i]: 0 <= i < n}", "y[i] = x[i]", {global_arg("x", float32)});
  const auto typed = [&](const char* text) {
    return to_string(with_types(kernel, parse_expression(text)));
  };
  EXPECT_EQ(typed("x[i]*(1/4) + i"), "x[i]*0.25f + float32(i)");
  EXPECT_EQ(typed("abs(x[i]) if x[i] else 1"), "fabs(x[i]) if x[i] != 0.0f else 1.0f");
  EXPECT_EQ(typed("1.0d*x[i]"), "float64(x[i])");
}

}  // namespace
}  // namespace treadle
