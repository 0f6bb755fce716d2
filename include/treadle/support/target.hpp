#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace treadle {

enum class Backend : std::uint8_t { cpu, opencl, cuda };
enum class InstructionSet : std::uint8_t { generic, avx2, avx512, neon };

/// What schedules and generated code may know about a device. It holds no handle, so code for
/// any device can be generated anywhere.
struct Target {
  Backend backend = Backend::cpu;
  bool is_gpu = false;
  int cores = 1;  ///< Threads on a CPU, multiprocessors on a GPU.

  InstructionSet instruction_set = InstructionSet::generic;
  int vector_bytes = 16;
  int vector_registers = 16;
  std::int64_t l1_bytes = 32 << 10;   ///< For each core.
  std::int64_t l2_bytes = 512 << 10;  ///< For each core on a CPU, in all on a GPU.
  std::int64_t l3_bytes = 0;

  int warp_size = 1;
  int max_group_size = 1 << 20;
  std::int64_t local_memory_bytes = std::int64_t{1} << 30;  ///< The most that one group can have.
  int compute_capability = 0;                               ///< 90 for Hopper; 0 outside CUDA.
  bool has_float64 = true;

  friend bool operator==(const Target&, const Target&) = default;
};

/// The processor that this program runs on.
[[nodiscard]] const Target& host_target();

/// A typical device of a kind: "cpu" (this one), "c" (any), "avx2", "avx512", "neon", "opencl",
/// "cuda", or "sm_NN". Throws Error for another name.
[[nodiscard]] Target named_target(std::string_view name);

}  // namespace treadle
