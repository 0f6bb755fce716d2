#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/argument_room.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/runtime/module.hpp"

/// What a back end implements. The public classes check their arguments before they come here.
namespace treadle::runtime {

/// Which queue last worked on a piece of memory. That queue has waited for the earlier ones.
using LastUser = std::atomic<std::uint64_t>;

/// What a Buffer points to.
struct Memory {
  Memory(Context context, void* handle, std::int64_t size, MemoryAccess access)
      : context(std::move(context)), handle(handle), size(size), access(access) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  Context context;
  void* handle;
  std::int64_t size;
  MemoryAccess access;
  bool is_borrowed = false;
  std::atomic<bool> is_shared = false;  ///< With code whose queues we do not know.
  LastUser user = 0;
  std::shared_ptr<Pool> pool;
  std::shared_ptr<void> owner;
};

/// What an Image points to.
struct Texture {
  Texture(Context context, ImageFormat format, Shape shape)
      : context(std::move(context)), format(format), shape(std::move(shape)) {}
  Texture(const Texture&) = delete;
  Texture& operator=(const Texture&) = delete;
  virtual ~Texture() = default;

  [[nodiscard]] std::int64_t bytes() const;
  /// Columns, rows and planes.
  [[nodiscard]] std::array<std::size_t, 3> region() const;

  Context context;
  ImageFormat format;
  Shape shape;
  void* handle = nullptr;
  LastUser user = 0;
};

/// A point in a stream that the device knows of.
class Marker {
 public:
  virtual ~Marker() = default;
  virtual void wait() = 0;
  [[nodiscard]] virtual bool is_complete() = 0;
  /// From the start of `first` to the end of this one, both complete, on a stream that profiles.
  [[nodiscard]] virtual Event::Profile profile(Marker& first) = 0;
  [[nodiscard]] virtual void* handle() = 0;
};
using MarkerPointer = std::shared_ptr<Marker>;

/// What a Function points to.
class Entry {
 public:
  Entry(Context context, std::string name) : context(std::move(context)), name(std::move(name)) {}
  virtual ~Entry() = default;

  /// What the compiler tells of a parameter.
  struct Parameter {
    std::optional<LaunchArgument::Kind> kind{};
    std::int64_t bytes = 0;  ///< 0 if unknown.
    std::string type{};
  };
  /// Nothing if the driver does not tell.
  [[nodiscard]] virtual std::optional<std::vector<Parameter>> parameters() const { return {}; }

  Context context;
  std::string name;
  Function::Resources resources;
  std::vector<TensorMap> tensor_maps;
};

/// What a Module points to.
class Binary : public std::enable_shared_from_this<Binary> {
 public:
  explicit Binary(Context context) : context(std::move(context)) {}
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  virtual ~Binary() = default;

  /// Null if there is no such function.
  [[nodiscard]] virtual std::shared_ptr<Entry> find(const std::string& name,
                                                    std::int64_t scratch_bytes) = 0;
  /// The functions, if the driver tells.
  [[nodiscard]] virtual std::vector<std::string> names() const { return {}; }

  Context context;
  std::string log;
};

/// What a CommandQueue points to. A command gives a marker only if the stream profiles or is
/// borrowed from OpenCL. Copies from and to the host wait.
class Stream {
 public:
  static constexpr int fault_slots = 64;
  static constexpr int no_faults = -1;

  Stream(Context context, QueueOptions options);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream();

  virtual void synchronize() = 0;
  virtual void flush() {}
  /// False if the driver cannot tell at once.
  [[nodiscard]] virtual bool is_idle() = 0;
  [[nodiscard]] virtual MarkerPointer mark() = 0;
  /// Makes later commands wait for a marker of a stream that shares this one's memory.
  virtual void follow(Marker& marker) = 0;

  virtual MarkerPointer write(const Memory& to, std::int64_t offset,
                              std::span<const std::byte> from) = 0;
  virtual MarkerPointer read(std::span<std::byte> to, const Memory& from, std::int64_t offset) = 0;
  virtual MarkerPointer copy(const Memory& to, const Memory& from, const CopyOptions& range) = 0;
  virtual MarkerPointer fill(const Memory& to, std::span<const std::byte> pattern,
                             std::int64_t offset, std::int64_t bytes) = 0;
  virtual MarkerPointer write(const Texture& to, const std::byte* from) = 0;
  virtual MarkerPointer read(std::byte* to, const Texture& from) = 0;
  virtual MarkerPointer launch(Entry& entry, const Grid& grid,
                               std::span<const LaunchArgument> arguments, int fault_slot) = 0;

  /// Orders this stream after the one that last used some memory, and takes its place.
  void claim(LastUser& user) {
    if (can_be_pending_ && user.load(std::memory_order_relaxed) != id_) {
      take_over(user);
    }
  }
  /// Makes later commands wait for all that `other` has been given.
  void follow(Stream& other);
  /// The slot of the fault word for these messages. May wait, and throw an earlier fault.
  [[nodiscard]] int fault_slot(const FaultMessages& messages);
  /// Notes that a launch was given this slot.
  void watch(int slot) { watched_.fetch_or(std::uint64_t{1} << slot); }
  /// Waits for all commands, and throws Error for a fault.
  void finish();
  /// Waits, and reports nothing. For destructors.
  void drain() noexcept;
  [[nodiscard]] bool may_have_faulted() const { return watched_.load() != 0; }
  /// Holds the owner of `bytes` of borrowed memory until the commands so far have ended.
  void hold(std::shared_ptr<void> owner, std::int64_t bytes);

  /// Makes a new stream known to `find`.
  static std::shared_ptr<Stream> enrol(std::shared_ptr<Stream> stream);
  /// Null for a stream that is gone. Streams wait for their commands before they go.
  [[nodiscard]] static std::shared_ptr<Stream> find(std::uint64_t id);

  /// Waits for every stream that still works. A driver may crash if the process ends under it.
  static void synchronize_all() noexcept;

  const Context context;
  const QueueOptions options;
  void* handle = nullptr;
  bool is_borrowed = false;

 protected:
  /// Reads a fault word of a stream that has ended, and clears it.
  [[nodiscard]] virtual std::int32_t take_fault(int slot) = 0;

 private:
  void take_over(LastUser& user);
  [[nodiscard]] std::vector<std::shared_ptr<void>> take_held();

  const std::uint64_t id_;
  const bool can_be_pending_;  ///< A command may outlast its call.
  std::mutex mutex_;
  std::array<FaultMessages, fault_slots> messages_;
  int next_slot_ = 0;
  std::atomic<std::uint64_t> watched_ = 0;
  std::vector<std::shared_ptr<void>> held_;
  std::atomic<std::int64_t> held_bytes_ = 0;
};

/// What a Context points to.
class Driver : public std::enable_shared_from_this<Driver> {
 public:
  Driver(const Device& device, void* handle);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  /// A back end's destructor empties `pool`, which calls back into it.
  virtual ~Driver() = default;

  /// Null if the memory cannot be had.
  [[nodiscard]] virtual void* allocate(std::int64_t bytes, MemoryAccess access) = 0;
  /// Commands that use the memory may be pending.
  virtual void release(void* memory, std::int64_t bytes) noexcept = 0;
  /// Waits for every stream of the device, others' too, where the driver can.
  virtual void synchronize() noexcept {}
  [[nodiscard]] virtual std::shared_ptr<Stream> make_stream(const QueueOptions& options) = 0;
  [[nodiscard]] virtual std::shared_ptr<Binary> build(const Source& source) = 0;
  /// By default every format that has a name.
  [[nodiscard]] virtual std::vector<ImageFormat> image_formats(MemoryAccess access, int rank);
  [[nodiscard]] virtual std::shared_ptr<Texture> make_texture(ImageFormat format, Shape shape,
                                                              MemoryAccess access) = 0;

  /// Copies of a lasting driver's context count no references.
  [[nodiscard]] Context context() {
    return Context(is_lasting ? std::shared_ptr<Driver>(std::shared_ptr<void>(), this)
                              : shared_from_this());
  }

  const Device& device;
  void* const handle;
  const std::uint64_t id;
  const std::shared_ptr<Pool> pool;
  bool is_lasting = false;  ///< It is never destroyed.
};

/// The platforms of a back end, and why there are none if so.
struct Discovery {
  std::vector<const Platform*> platforms;
  std::string absence;
};

[[nodiscard]] const Discovery& discover_cpu();
[[nodiscard]] const Discovery& discover_opencl();
[[nodiscard]] const Discovery& discover_cuda();
/// This processor held to the instructions of a named target. Throws Error if it lacks them.
[[nodiscard]] const Device& restricted_cpu(std::string_view instructions);

[[nodiscard]] std::shared_ptr<Driver> open_cpu(const Device& device);
[[nodiscard]] std::shared_ptr<Driver> open_opencl(const Device& device);
[[nodiscard]] std::shared_ptr<Driver> open_cuda(const Device& device);

/// Throws Error unless memory of `owner` is valid on `queue`. `what` names the memory.
void expect_same_context(const CommandQueue& queue, const Context& owner, std::string_view what);

}  // namespace treadle::runtime
