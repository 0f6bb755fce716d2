#include "runtime/driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "runtime/cpu/compiler.hpp"
#include "runtime/cpu/pace.hpp"
#include "runtime/huge_pages.hpp"
#include "runtime/pool.hpp"
#include "support/host_copy.hpp"
#include "treadle/support/error.hpp"
#include "treadle/support/parallel.hpp"

namespace treadle::runtime {
namespace {

/// This thread's scratch memory, which only grows.
void* scratch_of(std::int64_t bytes) {
  thread_local Buffer scratch;
  if (bytes > scratch.size()) {
    scratch = Buffer(CommandQueue::host().context(), bytes);
  }
  return scratch.handle();
}

struct CpuMarker final : Marker {
  explicit CpuMarker(Event::Profile times) : times(times) {}
  void wait() override {}
  bool is_complete() override { return true; }
  Event::Profile profile(Marker& first) override {
    return {static_cast<CpuMarker&>(first).times.start, times.end};
  }
  void* handle() override { return nullptr; }

  Event::Profile times;
};

struct CpuTexture final : Texture {
  using Texture::Texture;
  Buffer pixels;
};

struct CpuEntry final : Entry {
  using Entry::Entry;
  std::shared_ptr<Binary> binary;
  void (*run)(void* const*, std::int64_t, std::int64_t, void*) = nullptr;
  std::int64_t scratch_bytes = 0;
  Pace pace;
};

/// Runs some groups of a launch. What another thread needs for that lies together.
struct alignas(64) Groups {
  void operator()(std::int64_t first, std::int64_t last) const {
    run(addresses.begin(), first, last, scratch_bytes > 0 ? scratch_of(scratch_bytes) : nullptr);
  }

  decltype(CpuEntry::run) run;
  std::int64_t scratch_bytes;
  ArgumentRoom<void*> addresses;
};

class CpuBinary final : public Binary {
 public:
  CpuBinary(Context owner, const Source& source) : Binary(std::move(owner)) {
    library_ = load_shared_object(source, compile_c(source, context.target(), log));
  }
  ~CpuBinary() override { dlclose(library_); }

  std::shared_ptr<Entry> find(const std::string& name, std::int64_t scratch_bytes) override {
    auto entry = std::make_shared<CpuEntry>(context, name);
    entry->binary = shared_from_this();
    entry->run = reinterpret_cast<decltype(entry->run)>(dlsym(library_, name.c_str()));
    entry->scratch_bytes = scratch_bytes;
    entry->resources = {.max_group_size = context.target().max_group_size,
                        .local_bytes = scratch_bytes};
    return entry->run != nullptr ? entry : nullptr;
  }

 private:
  void* library_ = nullptr;
};

std::byte* bytes_at(const Memory& memory, std::int64_t offset) {
  return static_cast<std::byte*>(memory.handle) + offset;
}

void* address_of(const LaunchArgument& argument) {
  switch (argument.kind) {
    case LaunchArgument::Kind::value:
      return const_cast<void*>(argument.data);
    case LaunchArgument::Kind::memory:
      // With no buffer, the offset is the address.
      return reinterpret_cast<void*>(  // NOLINT(*-int-to-ptr)
          reinterpret_cast<std::intptr_t>(static_cast<const Buffer*>(argument.data)->handle()) +
          argument.bytes);
    case LaunchArgument::Kind::image:
    case LaunchArgument::Kind::written_image:
      return static_cast<const Image*>(argument.data)->handle();
    case LaunchArgument::Kind::local:
      break;
  }
  throw Error(ErrorCode::unsupported, "local memory as an argument needs an OpenCL device");
}

void fill_bytes(std::byte* to, std::span<const std::byte> pattern, std::int64_t bytes) {
  constexpr std::int64_t line = 128;
  if (std::equal(pattern.begin() + 1, pattern.end(), pattern.begin())) {
    parallel_for(bytes, 1 << 20, [&](std::int64_t first, std::int64_t last) {
      std::memset(to + first, std::to_integer<int>(pattern[0]), last - first);
    });
    return;
  }
  std::array<std::byte, line> repeated{};
  for (std::size_t k = 0; k < line; ++k) {
    repeated[k] = pattern[k & (pattern.size() - 1)];
  }
  parallel_for(bytes / line, (1 << 20) / line, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t k = first; k < last; ++k) {
      std::memcpy(to + k * line, repeated.data(), line);
    }
  });
  std::memcpy(to + bytes / line * line, repeated.data(), bytes % line);
}

class CpuStream final : public Stream {
 public:
  using Stream::Stream;

  void synchronize() override {}
  bool is_idle() override { return true; }
  MarkerPointer mark() override {
    return timed([] {});
  }
  void follow(Marker& /*marker*/) override {}

  MarkerPointer write(const Memory& to, std::int64_t offset,
                      std::span<const std::byte> from) override {
    return move(bytes_at(to, offset), from.data(), std::ssize(from));
  }
  MarkerPointer read(std::span<std::byte> to, const Memory& from, std::int64_t offset) override {
    return move(to.data(), bytes_at(from, offset), std::ssize(to));
  }
  MarkerPointer copy(const Memory& to, const Memory& from, const CopyOptions& range) override {
    return move(bytes_at(to, range.destination_offset), bytes_at(from, range.source_offset),
                range.bytes);
  }
  MarkerPointer fill(const Memory& to, std::span<const std::byte> pattern, std::int64_t offset,
                     std::int64_t bytes) override {
    return timed([&] { fill_bytes(bytes_at(to, offset), pattern, bytes); });
  }
  MarkerPointer write(const Texture& to, const std::byte* from) override {
    return move(static_cast<std::byte*>(to.handle), from, to.bytes());
  }
  MarkerPointer read(std::byte* to, const Texture& from) override {
    return move(to, static_cast<const std::byte*>(from.handle), from.bytes());
  }

  MarkerPointer launch(Entry& entry, const Grid& grid, std::span<const LaunchArgument> arguments,
                       int fault_slot) override {
    auto& function = static_cast<CpuEntry&>(entry);
    Groups run{function.run, function.scratch_bytes, ArgumentRoom<void*>(arguments.size() + 1)};
    for (const LaunchArgument& argument : arguments) {
      run.addresses.add(address_of(argument));
    }
    run.addresses.add(fault_slot != no_faults ? &faults_[fault_slot] : nullptr);
    const std::int64_t groups = grid.groups[0] * grid.groups[1] * grid.groups[2];
    return timed([&] { function.pace.run(groups, grid.work, run); });
  }

 private:
  template <class Command>
  MarkerPointer timed(const Command& command) {
    const std::int64_t start = options.profiling ? Pace::now() : 0;
    command();
    return options.profiling ? std::make_shared<CpuMarker>(Event::Profile{start, Pace::now()})
                             : nullptr;
  }

  /// Borrowed buffers may overlap without our knowing.
  MarkerPointer move(std::byte* to, const std::byte* from, std::int64_t bytes) {
    return timed([&] {
      if (std::less()(to, from + bytes) && std::less()(from, to + bytes)) {
        std::memmove(to, from, bytes);
      } else {
        copy_bytes(to, from, bytes);
      }
    });
  }

  std::int32_t take_fault(int slot) override { return std::atomic_ref(faults_[slot]).exchange(0); }

  std::array<std::int32_t, fault_slots> faults_{};
};

class CpuDriver final : public Driver {
 public:
  explicit CpuDriver(const Device& device) : Driver(device, nullptr) {}
  ~CpuDriver() override { pool->free_held(); }

  void* allocate(std::int64_t bytes, MemoryAccess /*access*/) override {
    return bytes >= huge_page ? map_huge_pages(bytes)
                              : std::aligned_alloc(128, (bytes + 127) & -128);
  }
  void release(void* memory, std::int64_t bytes) noexcept override {
    if (bytes >= huge_page) {
      unmap_huge_pages(memory, bytes);
    } else {
      std::free(memory);
    }
  }
  std::shared_ptr<Stream> make_stream(const QueueOptions& options) override {
    return std::make_shared<CpuStream>(context(), options);
  }
  std::shared_ptr<Binary> build(const Source& source) override {
    return std::make_shared<CpuBinary>(context(), source);
  }
  std::shared_ptr<Texture> make_texture(ImageFormat format, Shape shape,
                                        MemoryAccess /*access*/) override {
    auto texture = std::make_shared<CpuTexture>(context(), format, std::move(shape));
    texture->pixels = MemoryPool::of(context()).allocate(texture->bytes());
    texture->handle = texture->pixels.handle();
    return texture;
  }
};

Device describe_processor(const Platform& platform) {
  constexpr std::int64_t many = std::numeric_limits<std::int32_t>::max();
  constexpr std::int64_t side = 1 << 19;
  const std::int64_t memory = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  const std::string name = processor_field("model name");
  Device device{.id = "cpu",
                .name = name.empty() ? "CPU" : name,
                .vendor = processor_field("vendor_id"),
                .platform = &platform,
                .target = host_target(),
                .global_mem_size = memory,
                .max_mem_alloc_size = memory,
                .max_constant_buffer_size = memory,
                .max_clock_frequency =
                    static_cast<int>(std::strtol(processor_field("cpu MHz").c_str(), nullptr, 10)),
                .max_work_item_sizes = {many, many, many},
                .max_groups = {many * many, many * many, many * many},
                .max_image2d = {side * side, side},
                .max_image3d = {side, side, side}};
  device.target.cores = thread_count();
  return device;
}

}  // namespace

const Discovery& discover_cpu() {
  static const auto* const discovery = [] {
    auto* platform = new Platform{.backend = Backend::cpu, .name = "Treadle", .vendor = "Treadle"};
    platform->devices = {new Device(describe_processor(*platform))};
    return new Discovery{{platform}};
  }();
  return *discovery;
}

const Device& restricted_cpu(std::string_view instructions) {
  const auto held_to = [](std::string_view name, std::string_view target_name) {
    auto* device = new Device(*discover_cpu().platforms[0]->devices[0]);
    const Target model = named_target(target_name);
    device->id = fmt::format("cpu:{}", name);
    device->target.instruction_set = model.instruction_set;
    device->target.vector_bytes = model.vector_bytes;
    device->target.vector_registers = model.vector_registers;
    return device;
  };
  const InstructionSet own = host_target().instruction_set;
  if (instructions == "avx2" && (own == InstructionSet::avx2 || own == InstructionSet::avx512)) {
    static const Device* const avx2 = held_to("avx2", "avx2");
    return *avx2;
  }
  if (instructions == "generic") {
    static const Device* const generic = held_to("generic", "c");
    return *generic;
  }
  throw Error(ErrorCode::device, fmt::format("there is no device 'cpu:{}'", instructions),
              "use 'cpu', 'cpu:generic', or 'cpu:avx2' on a processor that has AVX2");
}

std::shared_ptr<Driver> open_cpu(const Device& device) {
  return std::make_shared<CpuDriver>(device);
}

}  // namespace treadle::runtime
