#include "treadle/parse/kernel_file.hpp"

#include "treadle/support/error.hpp"

// A file is refused with an Error that blames the input, or gives a kernel that can be written.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    static_cast<void>(to_file_text(treadle::parse_kernel_file({data, size})));
  } catch (const treadle::Error& error) {
    if (error.code() == treadle::ErrorCode::internal) {
      throw;
    }
  }
  return 0;
}
