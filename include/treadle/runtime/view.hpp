#pragma once

#include <cstdint>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>

#include "treadle/runtime/array.hpp"
#include "treadle/support/error.hpp"

namespace treadle {

/// The caller's own `std::vector`, `std::array` or `std::span` as an array on `cpu`, with no copy.
/// It has one axis unless `shape` is given, and is read-only if the elements are const. The
/// elements must stay where they are until the work that uses the view has ended.
///
/// Throws Error if `shape` has another number of elements.
template <std::ranges::contiguous_range Elements>
  requires std::ranges::borrowed_range<Elements>
[[nodiscard]] Array view_of(Elements&& elements, Shape shape = {}, Order order = Order::row_major) {
  using Element = std::ranges::range_value_t<Elements>;
  const std::int64_t count = std::ranges::ssize(elements);
  Layout layout =
      Layout::dense(dtype_of<Element>(), shape.empty() ? Shape{count} : std::move(shape), order);
  if (layout.size() != count) {
    throw Error(ErrorCode::argument_value, "a view of " + std::to_string(count) +
                                               " elements cannot have a shape of " +
                                               std::to_string(layout.size()));
  }
  constexpr bool is_const =
      std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Elements>>>;
  return Array::view(const_cast<Element*>(std::ranges::data(elements)), std::move(layout), {},
                     is_const ? MemoryAccess::read_only : MemoryAccess::read_write);
}

}  // namespace treadle
