#include "treadle/support/target.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "treadle/support/error.hpp"

namespace treadle {
namespace {

Target with_instructions(Target target, InstructionSet set) {
  target.instruction_set = set;
  target.vector_bytes = set == InstructionSet::avx512 ? 64 : set == InstructionSet::avx2 ? 32 : 16;
  target.vector_registers = set == InstructionSet::avx512 || set == InstructionSet::neon ? 32 : 16;
  return target;
}

InstructionSet host_instructions() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return InstructionSet::avx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return InstructionSet::avx2;
  }
#elif defined(__aarch64__)
  return InstructionSet::neon;
#endif
  return InstructionSet::generic;
}

Target describe_host() {
  const auto cache_bytes = [](int name, std::int64_t usual) {
    const std::int64_t bytes = sysconf(name);
    return bytes > 0 ? bytes : usual;
  };
  Target target;
  cpu_set_t allowed;
  const bool restricted = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  target.cores = restricted ? CPU_COUNT(&allowed) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  target.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, target.l1_bytes);
  target.l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, target.l2_bytes);
  // A server reports the sum over all its dies, of which one core reaches a part.
  constexpr std::int64_t reach_of_a_core = 32 << 20;
  target.l3_bytes = std::min(cache_bytes(_SC_LEVEL3_CACHE_SIZE, 8 << 20),
                             reach_of_a_core * (1 + (target.cores - 1) / 16));
  return with_instructions(target, host_instructions());
}

Target gpu(Backend backend, int capability) {
  const int local_kibibytes = capability == 90 || capability == 100 ? 227
                              : capability == 80                    ? 163
                              : capability >= 86                    ? 99
                              : capability >= 70                    ? 64
                                                                    : 48;
  return {.backend = backend,
          .is_gpu = true,
          .cores = capability >= 90 ? 132 : 80,
          .l1_bytes = 128 << 10,
          .l2_bytes = capability >= 80 ? 50 << 20 : 6 << 20,
          .warp_size = 32,
          .max_group_size = 1024,
          .local_memory_bytes = std::int64_t{local_kibibytes} * 1024,
          .compute_capability = capability};
}

}  // namespace

const Target& host_target() {
  static const Target target = describe_host();
  return target;
}

Target named_target(std::string_view name) {
  const std::vector<std::string> cpus{"c", "avx2", "avx512", "neon"};  // As in InstructionSet.
  if (const auto found = std::ranges::find(cpus, name); found != cpus.end()) {
    return with_instructions(host_target(), static_cast<InstructionSet>(found - cpus.begin()));
  }
  if (name == "cpu") {
    return host_target();
  }
  if (name == "opencl") {
    return gpu(Backend::opencl, 0);
  }
  if (name == "cuda") {
    return gpu(Backend::cuda, 75);
  }
  if (name.starts_with("sm_")) {
    int capability = 0;
    const char* const end = name.data() + name.size();
    if (std::from_chars(name.data() + 3, end, capability).ptr == end && capability >= 50) {
      return gpu(Backend::cuda, capability);
    }
  }
  throw Error(ErrorCode::unknown_name, fmt::format("there is no target '{}'", name),
              "targets are cpu, c, avx2, avx512, neon, opencl, cuda and sm_NN");
}

}  // namespace treadle
