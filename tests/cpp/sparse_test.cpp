#include "treadle/ops/sparse.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "treadle/io/matrix_market.hpp"

namespace treadle {
namespace {

template <class T>
Array array_of(const std::vector<T>& values) {
  return Array::view(HostArray(values));
}

TEST(Sparse, MultipliesScalesAndTakesNewValues) {
  const sparse::Matrix matrix(
      CommandQueue("cpu"),
      parse_matrix_market(
          "%%MatrixMarket matrix coordinate real general\n2 3 3\n2 3 4\n1 1 2\n2 3 1", "text"));
  const Array x = array_of<double>({1, 10, 100});
  const Array y = matrix.matvec(x);
  EXPECT_EQ(y.get<double>(), (std::vector<double>{2, 500}));

  const sparse::ProductOptions update{.out = y, .alpha = 2, .beta = -1};
  matrix.matvec(x, update);
  EXPECT_EQ(y.get<double>(), (std::vector<double>{2, 500}));
  matrix.set_values(array_of<double>({1, 3, 1}));
  matrix.matvec(x, update);
  EXPECT_EQ(y.get<double>(), (std::vector<double>{4, -100}));
}

TEST(Sparse, SlicesOfFourAreVectors) {
  const sparse::Sell sell = sparse::csr_to_sell(
      2, array_of<int>({0, 2, 3}), array_of<int>({5, 7, 6}), array_of<float>({1, 2, 3}));
  EXPECT_EQ(sell.values.dtype(), float32.with_lanes(4));
  EXPECT_EQ(Array::view(sell.colidx).view_as(int32).get<int>(),
            (std::vector<int>{5, 6, 0, 0, 7, 7, 0, 0}));
  EXPECT_EQ(sell.sliceptr, HostArray(std::vector<std::int32_t>{0, 8}));
}

}  // namespace
}  // namespace treadle
