#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <numeric>
#include <vector>

#include "treadle/ops/array_math.hpp"
#include "treadle/runtime/cache.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle {
namespace {

using Integers = std::vector<std::int64_t>;

template <class Work>
void on_four_threads(const Work& work) {
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (int k = 0; k < 4; ++k) {
    threads.push_back(std::async(std::launch::async, work, k));
  }
  for (auto& thread : threads) {
    thread.get();
  }
}

TEST(ParallelFor, VisitsEachIndexOnce) {
  std::vector<std::atomic<int>> visits(10007);
  parallel_for(std::ssize(visits), 16, [&](std::int64_t first, std::int64_t last) {
    for (auto k = first; k < last; ++k) {
      ++visits[k];
    }
  });
  EXPECT_TRUE(std::ranges::all_of(visits, [](const auto& count) { return count.load() == 1; }));
}

TEST(ParallelFor, PassesOnAnError) {
  const auto fail = [](std::int64_t, std::int64_t) { throw Error(ErrorCode::limit, "stop"); };
  EXPECT_THROW(parallel_for(100, 1, fail), Error);
}

TEST(Array, ViewsShareElements) {
  Integers values(12);
  std::iota(values.begin(), values.end(), 0);
  const Array matrix = to_device(CommandQueue("cpu"), values).reshape({3, -1});
  matrix.at(1, -1) *= 10;
  EXPECT_EQ(matrix.transpose().slice(0, 3, 2, -3).get<std::int64_t>(),
            (Integers{30, 70, 110, 0, 4, 8}));
  EXPECT_THROW(static_cast<void>(matrix.slice(0, 2, 2)), Error);
  EXPECT_THROW(static_cast<void>(matrix.get<float>()), Error);
}

TEST(Runtime, ThreadsShareAQueueAPoolAndAKernel) {
  const CommandQueue queue("cpu");
  on_four_threads([&](int k) {
    Array total = zeros(queue, {100}, int64);
    for (int turn = 0; turn < 200; ++turn) {
      total = total + k;
    }
    EXPECT_EQ(sum(total).get<std::int64_t>(), Integers{std::int64_t{20000} * k});
  });
}

TEST(Cache, ReadersSeeWholeEntriesWhileOthersWrite) {
  const std::string folder = testing::TempDir() + "treadle-cache-" + std::to_string(getpid());
  const std::string previous = cache_directory();
  setenv("TREADLE_CACHE_DIR", folder.c_str(), 1);
  const CacheMode enabled(true);
  const CacheKey key{"one", "key"};
  EXPECT_NE(key.str(), (CacheKey{"on", "ekey"}.str()));
  on_four_threads([&](int k) {
    for (int turn = 0; turn < 50; ++turn) {
      store_cached(key, std::string(20000, static_cast<char>('a' + k)));
      const std::string entry = load_cached(key).value_or("?");
      EXPECT_EQ(entry, std::string(20000, entry.front()));
    }
  });
  setenv("TREADLE_CACHE_DIR", previous.c_str(), 1);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace treadle
