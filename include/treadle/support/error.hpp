#pragma once

#include <cstdint>
#include <source_location>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace treadle {

/// The stable kind of a refusal. Python picks the exception's class from it.
enum class ErrorCode : std::uint8_t {
  syntax,            ///< Text that does not parse.
  unknown_name,      ///< A loop, variable, function, statement or option that does not exist.
  definition,        ///< A kernel that parses but is malformed.
  type,              ///< Types that cannot be inferred or combined.
  shape,             ///< Shapes that cannot be inferred or do not agree.
  bounds,            ///< A subscript outside its array.
  unordered,         ///< Conflicting accesses with no dependency between them.
  dependency_cycle,  ///< Statements that wait for each other.
  race,              ///< Parallel iterations that touch one element.
  missing_barrier,   ///< A race between groups that a global barrier would mend.
  reordered,         ///< A schedule that reverses a dependence.
  uninitialized,     ///< A value that is read where it was never written or no longer lives.
  transform,         ///< A transformation whose conditions do not hold.
  unknown_argument,  ///< A call names an argument that does not exist.
  missing_argument,  ///< A call lacks an argument.
  argument_type,     ///< An argument of the wrong type.
  argument_value,    ///< An argument of the wrong shape, size or value.
  limit,             ///< Input past a stated limit.
  unsupported,       ///< A feature that Treadle or the device lacks.
  device,            ///< A missing or failing device or driver.
  compile,           ///< A missing compiler or a failed build.
  out_of_memory,
  file,      ///< A file that cannot be read, written or understood.
  mismatch,  ///< A result that differs from its reference.
  interrupted,
  internal,  ///< A bug in Treadle.
};

[[nodiscard]] std::string_view to_string(ErrorCode code);

/// What went wrong, where, and what to do. Empty parts are left out of the text.
struct Diagnostic {
  ErrorCode code = ErrorCode::internal;
  std::string message{};
  std::string place{};    ///< Source lines, as `show_place` writes them.
  std::string witness{};  ///< Concrete values that show the fault.
  std::string note{};     ///< The cause, such as the transformation that brought it in.
  std::string help{};     ///< The remedy.
};

/// Every refusal. `what()` is the whole diagnostic as text.
class Error : public std::runtime_error {
 public:
  explicit Error(Diagnostic diagnostic);
  Error(ErrorCode code, std::string message, std::string help = {});

  [[nodiscard]] const Diagnostic& diagnostic() const { return diagnostic_; }
  [[nodiscard]] ErrorCode code() const { return diagnostic_.code; }

 private:
  Diagnostic diagnostic_;
};

/// "line 3 | text", with carets under `length` bytes from `column` if `length` is positive.
/// Line 0 stands for text that has no line.
[[nodiscard]] std::string show_place(int line, std::string_view text, int column = 0,
                                     int length = 0);

/// "did you mean 'x'?" for the nearest of `valid`; the valid names if none is near.
[[nodiscard]] std::string suggest(std::string_view name, std::span<const std::string> valid);

/// Throws the error for a broken invariant.
[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

}  // namespace treadle
