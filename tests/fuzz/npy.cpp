#include "treadle/io/npy.hpp"

#include <cstdint>
#include <cstdlib>

#include "treadle/support/error.hpp"

// A file is refused with Error, or gives an array no larger than itself.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    if (treadle::parse_npy({data, size}, "input").bytes() > static_cast<std::int64_t>(size)) {
      std::abort();
    }
  } catch (const treadle::Error&) {
    return 0;
  }
  return 0;
}
