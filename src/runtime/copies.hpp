#pragma once

#include "treadle/runtime/array.hpp"

namespace treadle::runtime {

/// Copies between two arrays of one context, shape and type that do not overlap, in any two
/// layouts, by a generated kernel on the destination's queue.
Event copy_on_device(const Array& to, const Array& from);

}  // namespace treadle::runtime
