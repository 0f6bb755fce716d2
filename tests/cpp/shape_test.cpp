#include "treadle/support/shape.hpp"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace treadle {
namespace {

template <class List>
void edit(List& list, std::uint64_t choice) {
  const auto value = static_cast<std::int64_t>(choice >> 16);
  const auto place = static_cast<std::ptrdiff_t>((choice >> 8) % (list.size() + 1));
  switch (choice % 4) {
    case 0:
      list.push_back(value);
      break;
    case 1:
      list.resize(value % 9, value);
      break;
    case 2:
      list.insert(list.begin() + place, value % 3, value);
      break;
    default:
      list.erase(list.begin() + value % (place + 1), list.begin() + place);
  }
}

TEST(Shape, BehavesAsAVectorOnBothSidesOfItsInlineRoom) {
  std::seed_seq seed{1};
  std::mt19937_64 random(seed);
  Shape shape;
  std::vector<std::int64_t> model;
  for (int step = 0; step < 10000; ++step) {
    const Shape earlier = shape;
    const std::vector<std::int64_t> earlier_model = model;
    const std::uint64_t choice = random();
    edit(shape, choice);
    edit(model, choice);
    ASSERT_EQ(std::vector(shape.begin(), shape.end()), model);
    ASSERT_EQ(shape == earlier, model == earlier_model);
    ASSERT_EQ(shape < earlier, model < earlier_model);
  }
}

}  // namespace
}  // namespace treadle
