#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "treadle/ir/expr.hpp"
#include "treadle/support/host_array.hpp"

namespace treadle {

enum class VariableKind : std::uint8_t { value, array, constant_array, image, temporary };
enum class AddressSpace : std::uint8_t { automatic, private_, local, global };  // NOLINT

struct Axis {
  enum class Kind : std::uint8_t {
    strided,
    vector,    ///< `vec`: the fastest axis, padded as a vector type is.
    separate,  ///< `sep`: each index is an array of its own.
  };
  Expr extent{};  ///< Null if unknown. Subscripts along such an axis are checked at run time.
  Expr stride{};  ///< In elements. Null for a dense layout, which follows from `level`.
  /// 0 for the fastest axis, as in `N0`. Negative on every axis for row-major order.
  int level = -1;
  Kind kind = Kind::strided;
  Symbol name{};
};

/// An argument or a temporary. A scalar has no axes.
struct Variable {
  Symbol name{};
  VariableKind kind = VariableKind::array;
  DType dtype{};  ///< Unknown until given, inferred or taken from the call.
  std::vector<Axis> axes{};
  bool infer_shape = false;  ///< `shape=auto`: `make_kernel` fills `axes` from the subscripts.
  Expr offset{};             ///< In elements; null for none.
  bool any_offset = false;   ///< `offset=auto`.
  std::optional<bool> is_input{};
  std::optional<bool> is_output{};
  bool for_atomic = false;
  std::int64_t alignment = 0;      ///< In bytes; 0 for the element's own.
  std::int64_t approximately = 0;  ///< A size's usual value; 0 if not given.
  /// A value that was passed as a Python scalar: like a literal, it takes the other operand's type.
  bool is_weak = false;

  AddressSpace address_space = AddressSpace::automatic;  ///< Of a temporary.
  HostArray initializer{};
  bool read_only = false;
  Symbol base_storage{};  ///< Temporaries that name the same one share their memory.
  /// An accumulator or a scratch array of a reduction, whose updates may be regrouped.
  bool is_accumulator = false;

  bool streaming = false;  ///< Stores bypass the cache.
  int swizzle_bytes = 0;   ///< The period of a local array's bank swizzle; 0 for none.
  int stages = 1;          ///< The copies that a GPU rotates a local array through.

  [[nodiscard]] bool is_argument() const { return kind != VariableKind::temporary; }
};

/// The stride of each axis in elements: the stated one, or that of the dense layout.
/// An entry is null where it depends on an unknown extent.
[[nodiscard]] Exprs strides_of(const Variable& array);
/// How many elements lie between the first and the last, both included; null if unknown.
[[nodiscard]] Expr span_of(const Variable& array);
[[nodiscard]] std::vector<Axis> axes_of(const Exprs& extents);

}  // namespace treadle
