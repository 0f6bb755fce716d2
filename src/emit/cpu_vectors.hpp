#pragma once

#include <optional>
#include <string>
#include <vector>

#include "emit/printer.hpp"

/// The vector operations of the `cpu` dialect. Where gcc and clang have no common builtin, x86
/// instructions are inline assembly, which needs no header and compiles quickly. Every operation
/// also has a form in plain C for any other processor or length.
namespace treadle::printing {

#if defined __GLIBC__ && defined __x86_64__
inline constexpr bool has_vector_library = true;
#else
inline constexpr bool has_vector_library = false;
#endif

/// What `Printer::is_defined` knows once the source calls libmvec.
inline constexpr std::string_view vector_library_key = "libmvec";

/// An operator, a cast or a call on vectors, or a comparison that gives a mask; nothing if the
/// general printer is to take it.
[[nodiscard]] std::optional<Code> cpu_arithmetic(Printer& printer, const Expr& expr);

/// A cast to a vector; nothing if the general printer is to take it.
[[nodiscard]] std::optional<Code> cpu_conversion(Printer& printer, const Expr& expr);

/// A function of the C library, such as "exp", on a vector of floats or doubles; nothing if it has
/// no vector form.
[[nodiscard]] std::optional<Code> cpu_function(Printer& printer, const Expr& expr,
                                               std::string_view function);

/// Any `cpu::Intrinsic` that works on vectors, masks or memory.
[[nodiscard]] Code cpu_intrinsic(Printer& printer, const Expr& expr);

/// Whether one x86 instruction of the target works on the whole vector.
[[nodiscard]] bool fits_x86_register(const Target& target, DType type);
/// The C type of a vector's `value` and of `bits` that assembly can take in a register, which
/// compilers do not give to vectors of under 16 bytes.
[[nodiscard]] std::string register_union(Printer& printer, DType type);
[[nodiscard]] inline bool is_real(DType type) {
  return type.element() == float32 || type.element() == float64;
}
/// What an x86 instruction calls the size of the elements.
[[nodiscard]] char size_letter(DType type);
/// The signed integers of the same size and number.
[[nodiscard]] DType integers_like(DType type);

/// Calls a helper on the operands of `expr`, which `body` knows as `a`, `b`, `c` and `d`. An
/// element in first place is passed by its address. In the body `$T` is `type`, `$E` its element,
/// `$I` the integers like it, `$N` its lanes and `$R` the type of the result.
[[nodiscard]] Code call_helper(Printer& printer, std::string_view stem, const Expr& expr,
                               DType type, std::string_view body, bool by_address = false);

}  // namespace treadle::printing
