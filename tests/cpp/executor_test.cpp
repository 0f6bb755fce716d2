#include "treadle/runtime/executor.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "treadle/ops/sparse.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"
#include "treadle/tune/tune.hpp"

namespace treadle {
namespace {

Kernel axpy() { return make_kernel("{[i]: 0 <= i < n}", "z[i] = a*x[i] + y[i]"); }

TEST(Executor, TakesHostArraysDeviceArraysAndNumbers) {
  const CommandQueue queue("cpu");
  const std::vector<float> values{1, 2, 3};
  const Arguments arguments{
      {"a", Number::weak(2.0)}, {"x", HostArray(values)}, {"y", to_device(queue, values)}};
  EXPECT_EQ(run(axpy(), queue, arguments)["z"].get<float>(), (std::vector<float>{3, 6, 9}));
  EXPECT_THROW(static_cast<void>(run(axpy(), queue, arguments)["y"]), Error);
}

TEST(Executor, ABoundCallSeesWhatItsArraysHoldNow) {
  const CommandQueue queue("cpu");
  const Array x = to_device(queue, std::vector<int>{1, 2});
  // The output overlaps both inputs, so each call works on fresh copies of them.
  const BoundCall call = Executor(axpy()).bind(queue, {{"a", 2}, {"x", x}, {"y", x}, {"z", x}});
  call();
  call();
  EXPECT_EQ(call.results()["z"].get<int>(), (std::vector<int>{9, 18}));
}

TEST(Tune, StopsWhenAskedAndKeepsARightSchedule) {
  const CommandQueue queue("cpu");
  std::vector<std::int64_t> values(1 << 21);
  std::iota(values.begin(), values.end(), 0);
  const Arguments arguments{{"x", to_device(queue, values)}};
  int reports = 0;
  const Kernel tuned =
      tune(make_kernel("{[i]: 0 <= i < n}", "s = sum(i, x[i])"), queue, arguments,
           {.remember = false, .keep_going = [&](const TuneProgress&) { return ++reports < 1; }});
  EXPECT_EQ(reports, 1);
  EXPECT_EQ(run(tuned, queue, arguments)["s"].get<std::int64_t>().at(0),
            std::accumulate(values.begin(), values.end(), std::int64_t{0}));
}

TEST(Tune, TakesASparseMatrix) {
  const CommandQueue queue("cpu");
  const auto on_device = [&](const auto& values) { return to_device(queue, values); };
  const sparse::Matrix matrix(
      queue, sparse::Coo{2, 2, on_device(std::vector{0, 1}), on_device(std::vector{1, 0}),
                         on_device(std::vector{2.0, 3.0})});
  const sparse::Matrix tuned = matrix.tune({}, {.budget = 0, .remember = false});
  EXPECT_EQ(tuned.matvec(on_device(std::vector{1.0, 10.0})).get<double>(),
            (std::vector{20.0, 3.0}));
}

TEST(Number, ConvertsOnlyWhatFits) {
  EXPECT_EQ(Number(255).as(uint8).to_integer(), 255);
  EXPECT_THROW(static_cast<void>(Number(256).as(uint8)), Error);
  EXPECT_THROW(static_cast<void>(Number(1.5).as(int32)), Error);
  EXPECT_THROW(static_cast<void>(Number(std::complex(0.0, 1.0)).as(float64)), Error);
  EXPECT_EQ(Number(0.1).as(float16).to_complex(), 0.0999755859375);
  EXPECT_EQ(Number(6e-8).as(float16).to_complex(), 0x1p-24);
  EXPECT_EQ(Number(-257).as(bfloat16).to_complex(), -256.0);
}

}  // namespace
}  // namespace treadle
