#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "treadle/ir/variable.hpp"
#include "treadle/support/order.hpp"

/// Declarations of arguments and temporaries, for `make_kernel` and `KernelBuilder`.
namespace treadle {

/// The extents of an array: `"n, m + 1"`, `{n, 3}`, `Extents::scalar()`, or by default those that
/// its subscripts imply.
struct Extents {
  enum class Kind : std::uint8_t { inferred, given, unknown };

  Extents() = default;
  /// "auto" is inferred, "None" is unknown, and an entry "None" is one unknown extent.
  Extents(std::string_view text);                                        // NOLINT(*-explicit-*)
  Extents(const std::string& text) : Extents(std::string_view(text)) {}  // NOLINT(*-explicit-*)
  Extents(const char* text) : Extents(std::string_view(text)) {}         // NOLINT(*-explicit-*)
  Extents(Exprs given) : kind(Kind::given), values(std::move(given)) {}  // NOLINT(*-explicit-*)
  Extents(std::initializer_list<Expr> given) : Extents(Exprs(given)) {}

  [[nodiscard]] static Extents scalar() { return {Exprs{}}; }
  /// Any extents, with as many axes as the subscripts have.
  [[nodiscard]] static Extents unknown() { return {"None"}; }

  Kind kind = Kind::inferred;
  Exprs values{};
};

/// How an array lies in memory. Give at most one of `order`, `strides` and `dim_tags`.
struct DeclaredLayout {
  Order order = Order::row_major;
  Exprs strides{};         ///< In elements.
  std::string dim_tags{};  ///< As `with_axis_tags` takes them.
};

// Set the other fields of a Variable, such as `is_input` or `for_atomic`, on the result.
[[nodiscard]] Variable value_arg(Symbol name, DType dtype = {});
[[nodiscard]] Variable global_arg(Symbol name, DType dtype = {}, const Extents& shape = {},
                                  const DeclaredLayout& layout = {});
[[nodiscard]] Variable constant_arg(Symbol name, DType dtype = {}, const Extents& shape = {},
                                    const DeclaredLayout& layout = {});
[[nodiscard]] Variable image_arg(Symbol name, DType dtype = {}, const Extents& shape = {});
[[nodiscard]] Variable temporary(Symbol name, DType dtype = {}, const Extents& shape = {},
                                 AddressSpace address_space = AddressSpace::automatic,
                                 const DeclaredLayout& layout = {});

/// The size that stands for `stride:auto`, which a call takes from the array: `a_stride0`.
[[nodiscard]] Expr any_stride(Symbol array, std::size_t axis);

/// `array` with the layout that one tag for each axis states: `c`, `f`, `N0`, `N1`, ...,
/// `stride:EXPRESSION`, `stride:auto`, `sep` or `vec`, such as "c, c, vec". A temporary with an
/// initializer stays row-major.
/// Throws Error for an unknown tag, a wrong count, and levels that repeat or leave a gap.
[[nodiscard]] Variable with_axis_tags(Variable array, std::string_view tags);

/// The tags that `with_axis_tags` turns into the layout of `array`.
[[nodiscard]] std::string axis_tags_of(const Variable& array);

}  // namespace treadle
