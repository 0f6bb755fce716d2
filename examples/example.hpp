#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <string>
#include <treadle/treadle.hpp>
#include <vector>

/// What the C++ examples share.
namespace example {

/// Throws unless the two differ by no more than `tolerance` times the largest entry.
template <class T>
void check(const std::string& name, const std::vector<T>& got, const std::vector<T>& want,
           double tolerance) {
  double largest = 0;
  for (const T& entry : want) {
    largest = std::max<double>(largest, std::abs(entry));
  }
  const auto is_close = [&](T a, T b) { return std::abs(a - b) <= tolerance * largest; };
  if (!std::ranges::equal(got, want, is_close)) {
    throw std::runtime_error(name + ": wrong");
  }
  std::printf("%s: correct\n", name.c_str());
}

/// Runs `job` on the device that the command line names, or else on the best one.
inline int run(int count, char** words, void (*job)(const treadle::CommandQueue&)) {
  try {
    job(treadle::CommandQueue(count > 1 ? words[1] : ""));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace example
