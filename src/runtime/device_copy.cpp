#include <fmt/format.h>

#include <map>
#include <mutex>

#include "runtime/copies.hpp"
#include "treadle/parse/builder.hpp"
#include "treadle/runtime/executor.hpp"

namespace treadle::runtime {
namespace {

Kernel make_copy(std::size_t rank) {
  KernelBuilder builder({.name = "strided_copy"});
  Exprs extents;
  Exprs loops;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    extents.push_back(variable(fmt::format("n{}", axis)));
    loops.push_back(builder.add_loop(fmt::format("i{}", axis), 0, extents.back()));
  }
  builder.declare(global_arg("to, source", {}, extents));
  builder.assign(subscript("to", loops), subscript("source", loops));
  return builder.build();
}

Kernel copy_kernel(std::size_t rank) {
  static std::mutex mutex;
  static auto& kernels = *new std::map<std::size_t, Kernel>;  // Drivers may go before statics do.
  const std::lock_guard lock(mutex);
  const auto found = kernels.find(rank);
  return (found != kernels.end() ? found : kernels.emplace(rank, make_copy(rank)).first)->second;
}

/// A number that the array's address, strides and element size are all multiples of.
std::int64_t alignment_bits(const Array& array) {
  std::int64_t bits = reinterpret_cast<std::intptr_t>(array.address()) | array.dtype().bytes();
  for (const std::int64_t stride : array.strides()) {
    bits |= stride;
  }
  return bits;
}

Array as_words(const Array& array, DType word) {
  Layout layout = array.layout();
  if (layout.dtype.bytes() != word.bytes()) {
    layout.shape.push_back(layout.dtype.bytes() / word.bytes());
    layout.strides.push_back(word.bytes());
  }
  layout.dtype = word;
  return array.with_layout(std::move(layout));
}

}  // namespace

Event copy_on_device(const Array& to, const Array& from) {
  // Whole numbers keep every bit of any type, and the widest that fit need the fewest accesses.
  const std::int64_t bits = alignment_bits(to) | alignment_bits(from);
  const DType word = bits % 8 == 0   ? uint64
                     : bits % 4 == 0 ? uint32
                     : bits % 2 == 0 ? uint16
                                     : uint8;
  const Array words = as_words(to, word);
  return run(copy_kernel(words.ndim()), to.queue(),
             {{"to", words}, {"source", as_words(from, word)}})
      .event;
}

}  // namespace treadle::runtime
