#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "treadle/ir/kernel.hpp"

namespace treadle {

/// How readily a value takes the type of the other operand.
enum class Weakness : std::uint8_t {
  none,
  index,    ///< A loop or a size, which is never narrowed.
  literal,  ///< A literal or a Python scalar.
};

/// The type that a value has alone, and whether it keeps it.
struct Type {
  DType dtype{};
  Weakness weakness = Weakness::none;

  /// Of a variable that is being inferred and has no type so far: it yields to any other.
  static constexpr Type pending() { return {{}, Weakness::literal}; }
  [[nodiscard]] bool is_weak() const { return weakness != Weakness::none; }
  friend bool operator==(const Type&, const Type&) = default;
};

/// The type in which two values are combined.
[[nodiscard]] Type join(Type a, Type b);

/// An expression with its type. `expr` is typed as `with_types` has it, but that a weak literal
/// waits for `converted`. It is null if the type is unknown.
struct Typed : Type {
  Expr expr{};

  /// The type of `expr`, which is wider than `dtype` if it is an exact index.
  [[nodiscard]] DType held() const {
    return dtype == int32 && !expr.null() && expr->type == int64 ? int64 : dtype;
  }
};

/// Throws Error where that would lose lanes, fields or an imaginary part.
[[nodiscard]] Expr converted(const Typed& value, DType type);

/// The typing rules of expressions.
class Typer {
 public:
  enum class Unknowns : std::uint8_t { propagate, refuse };
  using Assumed = std::unordered_map<Symbol, Type>;

  /// `assumed` gives types to variables that have none in `kernel`.
  Typer(const Kernel& kernel, Unknowns unknowns, const Assumed* assumed = nullptr)
      : kernel_(kernel), unknowns_(unknowns), assumed_(assumed) {}

  /// Arithmetic on loops and sizes alone keeps its type, but its `expr` has 64 bits.
  Typer& with_exact_indices() {
    has_exact_indices_ = true;
    return *this;
  }

  [[nodiscard]] Typed operator()(const Expr& expr) const;
  /// One for each result of a reduction or a call.
  [[nodiscard]] std::vector<Typed> results(const Expr& expr) const;

 private:
  using Operands = std::vector<Typed>;
  [[nodiscard]] Operands operands_of(const Expr& expr) const;
  [[nodiscard]] Type type_of(const Variable& variable) const;
  [[nodiscard]] Typed access(const Expr& expr) const;
  void check_subscripts(const Expr& expr, const Variable& array) const;
  [[nodiscard]] std::vector<Typed> reduction(const Expr& expr) const;

  // In typer_calls.cpp.
  [[nodiscard]] Typed application(const Expr& expr) const;
  [[nodiscard]] Typed offset_of(const Expr& expr) const;
  [[nodiscard]] Typed typed_spelling(const Expr& expr, const Operands& operands) const;

  const Kernel& kernel_;
  Unknowns unknowns_;
  const Assumed* assumed_;
  bool has_exact_indices_ = false;
};

/// As `with_types`, but arithmetic on loops and sizes alone is done in 64 bits, as is the result if
/// it is nothing else. That makes a difference only where 32 bits would overflow.
[[nodiscard]] Expr with_exact_indices(const Kernel& kernel, const Expr& expr);

// For the typer's two files.

/// The join of all. An integer literal that the other type cannot hold keeps its own.
[[nodiscard]] Type common_type(const std::vector<Typed>& operands);
/// `expr` with its operands converted to `operand_type`.
[[nodiscard]] Typed rebuilt(const Expr& expr, const std::vector<Typed>& operands,
                            DType operand_type, Type result);
[[noreturn]] void refuse_type(const Expr& expr, std::string_view fault, std::string help = {});

}  // namespace treadle
