#include "treadle/parse/match.hpp"

#include <cstdlib>
#include <string>

#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

// A match string is refused with Error, or it and its negation share the statements out.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const treadle::Kernel kernel = treadle::make_kernel(
      "{[i]: 0 <= i < n}", {"<> t = a[i] {id=load, tags=io}", "b[i] = t {id=store}", "c = 1"});
  const std::string text(data, size);
  try {
    const std::size_t selected = matching(kernel, text).size();
    if (selected + matching(kernel, "not (" + text + ")").size() != kernel.statements().size()) {
      std::abort();
    }
  } catch (const treadle::Error&) {
    return 0;
  }
  return 0;
}
