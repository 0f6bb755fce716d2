#include "runtime/cuda/staging.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "support/host_copy.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::runtime::cuda {
namespace {

constexpr std::size_t piece_bytes = 8 << 20;

/// Two pinned pieces: the bus works on one while the cores work on the other.
class Staging {
 public:
  /// One for each context, which lives as long as the process does.
  static Staging& of(const Stream& stream) {
    static std::mutex mutex;
    static auto& all = *new std::map<Handle, Staging>;
    const std::lock_guard lock(mutex);
    return all[stream.context.handle()];
  }

  Staging() {
    constexpr unsigned without_timing = 2;
    check(cu().MemHostAlloc(&memory_, 2 * piece_bytes, 0), "allocate host memory");
    for (Handle& event : events_) {
      check(cu().EventCreate(&event, without_timing), "make an event");
    }
  }

  /// Waits until the bus has finished with the room of a piece.
  [[nodiscard]] std::byte* await(std::size_t piece) const {
    check(cu().EventSynchronize(events_[piece % 2]), "copy between host and device");
    return static_cast<std::byte*>(memory_) + piece % 2 * piece_bytes;
  }
  void mark(std::size_t piece, const Stream& stream) const {
    check(cu().EventRecord(events_[piece % 2], stream.handle), "record an event");
  }

  std::mutex mutex;

 private:
  void* memory_ = nullptr;
  std::array<Handle, 2> events_{};
};

template <class Byte>
std::span<Byte> piece_of(std::span<Byte> whole, std::size_t piece) {
  return whole.subspan(piece * piece_bytes,
                       std::min(piece_bytes, whole.size() - piece * piece_bytes));
}

Address piece_of(Address whole, std::size_t piece) {
  return static_cast<std::byte*>(whole) + piece * piece_bytes;
}

}  // namespace

bool is_worth_staging(std::size_t bytes) {
  // With fewer pieces, the bus and the cores hardly overlap, and the driver's own copy is faster.
  return bytes > 2 * piece_bytes && thread_count() > 2;
}

void upload_staged(Address to, std::span<const std::byte> from, const Stream& stream) {
  Staging& staging = Staging::of(stream);
  const std::lock_guard lock(staging.mutex);
  for (std::size_t piece = 0; piece * piece_bytes < from.size(); ++piece) {
    const auto part = piece_of(from, piece);
    std::byte* room = staging.await(piece);
    copy_bytes(room, part.data(), std::ssize(part));
    check(cu().MemcpyHtoDAsync(piece_of(to, piece), room, part.size(), stream.handle),
          "copy to the device");
    staging.mark(piece, stream);
  }
}

void download_staged(std::span<std::byte> to, Address from, const Stream& stream) {
  Staging& staging = Staging::of(stream);
  const std::lock_guard lock(staging.mutex);
  const std::size_t pieces = (to.size() + piece_bytes - 1) / piece_bytes;
  for (std::size_t piece = 0; piece <= pieces; ++piece) {
    if (piece < pieces) {
      check(cu().MemcpyDtoHAsync(staging.await(piece), piece_of(from, piece),
                                 piece_of(to, piece).size(), stream.handle),
            "copy from the device");
      staging.mark(piece, stream);
    }
    if (piece > 0) {
      const auto part = piece_of(to, piece - 1);
      copy_bytes(part.data(), staging.await(piece - 1), std::ssize(part));
    }
  }
}

}  // namespace treadle::runtime::cuda
