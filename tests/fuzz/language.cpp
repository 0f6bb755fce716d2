#include <algorithm>
#include <string>

#include "treadle/analysis/types.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/support/error.hpp"

// The first line is a domain and the others are statements. They are refused with an Error that
// blames the input, or give a kernel that can be printed and typed.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string text(data, size);
  const std::size_t end = std::min(text.find('\n'), size);
  try {
    const treadle::Kernel kernel = treadle::make_kernel(text.substr(0, end), text.substr(end));
    static_cast<void>(to_string(kernel) + canonical_text(kernel));
    const treadle::Kernel typed = infer_known_types(kernel);
    for (const treadle::Statement* statement : typed.statements()) {
      for_each_expression(*statement, [&](const treadle::Expr& expr) {
        static_cast<void>(with_types(typed, expr));
      });
    }
  } catch (const treadle::Error& error) {
    if (error.code() == treadle::ErrorCode::internal) {
      throw;
    }
  }
  return 0;
}
