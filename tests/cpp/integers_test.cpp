#include "treadle/analysis/integers.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "poly/system.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/parse/expression.hpp"

namespace treadle {
namespace {

poly::System random_system(std::mt19937& random, std::size_t unknowns) {
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  poly::System system(static_cast<std::size_t>(between(1, 8)));
  for (poly::Constraint& constraint : system) {
    constraint.is_equality = between(0, 5) == 0;
    constraint.row.push_back(between(-12, 12));
    for (std::size_t k = 0; k < unknowns; ++k) {
      constraint.row.push_back(between(0, 1) == 0 ? 0 : between(-4, 4));
    }
  }
  return system;
}

bool satisfies(const poly::Row& point, const poly::Constraint& constraint) {
  std::int64_t value = 0;
  for (std::size_t k = 0; k < constraint.row.size(); ++k) {
    value += constraint.row[k] * point[k];
  }
  return constraint.is_equality ? value == 0 : value >= 0;
}

TEST(Integers, TheFastSolverAgreesWithIsl) {
  constexpr std::size_t unknowns = 4;
  constexpr int systems = 3000;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int decided = 0;
  for (int k = 0; k < systems; ++k) {
    const poly::System system = random_system(random, unknowns);
    const poly::Sample exact = poly::sample(system, unknowns);
    if (const auto fast = poly::feasibility(system); fast != poly::Feasibility::unknown) {
      ASSERT_EQ(fast, exact.feasibility) << "system " << k;
      ++decided;
    }
    if (exact.feasibility == poly::Feasibility::has_points) {
      for (const auto& constraint : poly::project(system, {false, true, false, true, false})) {
        ASSERT_TRUE(satisfies(exact.point, constraint)) << "system " << k;
      }
    }
  }
  EXPECT_GT(decided, systems / 2);
}

TEST(Integers, TilingsAreDecidedWithoutIsl) {
  const Exprs facts =
      parse_conditions("0 <= a, x < 16 and 0 <= b, y < 4 and 64*g + 4*a + b = 64*h + 4*x + y");
  const std::int64_t before = solver_calls().exact;
  EXPECT_EQ(prove(facts, parse_expression("g == h and a == x and b == y")).answer, Answer::proved);
  EXPECT_EQ(solver_calls().exact, before);
}

TEST(Integers, ARefutationHasAWitness) {
  const Exprs facts = parse_conditions("0 <= i < n and i mod 3 = 1");
  const Expr claim = parse_expression("2*i < n");
  const Verdict verdict = prove(facts, claim);
  ASSERT_EQ(verdict.answer, Answer::refuted);
  const auto value_of = [&](Symbol name) {
    return std::ranges::find(verdict.witness, name, &std::pair<Symbol, std::int64_t>::first)
        ->second;
  };
  EXPECT_EQ(evaluate(all_of(facts), value_of), 1);
  EXPECT_EQ(evaluate(claim, value_of), 0);
}

TEST(Integers, WhatIsNotAffineStaysUnknown) {
  EXPECT_EQ(prove(parse_conditions("0 <= i < 8"), parse_expression("i*i < 40")).answer,
            Answer::unknown);
}

TEST(Integers, BoundsFollowFromATiling) {
  const Bounds bounds =
      bounds_of(variable("g"), parse_conditions("0 <= 16*g + l < n and 0 <= l < 16"), {"l"});
  ASSERT_EQ(bounds.lower, Exprs{0});
  ASSERT_EQ(bounds.upper.size(), 1U);
  EXPECT_EQ(evaluate(bounds.upper[0], [](Symbol) { return 33; }), 2);
}

}  // namespace
}  // namespace treadle
