// Enough of CUDA to run generated kernels on a CPU, with a fiber for each thread. The matrix
// instructions follow the figures of the PTX manual, not Treadle's table. Asynchronous work spoils
// its target at once and completes as late as it may, so a missing wait gives a wrong result.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

namespace emulator {

struct Index {
  unsigned x, y, z;
};

/// An operand of an `asm` statement: where an output lies, and an input's bits.
struct Operand {
  void* place;
  std::uint64_t bits;
};
using Operands = std::vector<Operand>;
using Batch = std::vector<std::function<void()>>;

struct Pending {
  Batch open;
  std::deque<Batch> committed;

  void commit() { committed.push_back(std::exchange(open, {})); }
  void await(std::size_t most) {
    for (; committed.size() > most; committed.pop_front()) {
      for (const auto& action : committed.front()) {
        action();
      }
    }
  }
};

struct Thread {
  ucontext_t context;
  Index index;
  bool is_done;
  Pending copies, products;
  Operands offered;
};

struct Meeting {
  std::size_t arrived = 0, round = 0;
};

static std::vector<Thread> threads;
static std::size_t current;
static ucontext_t scheduler;
static Index block;
static Meeting meetings[33];
static std::function<void()> kernel;
alignas(1024) static unsigned char shared[256 << 10];

static void meet(Meeting& meeting, std::size_t count) {
  const std::size_t round = meeting.round;
  if (++meeting.arrived == count) {
    meeting = {0, round + 1};
  }
  while (meeting.round == round) {
    swapcontext(&threads[current].context, &scheduler);
  }
}

template <class T>
void atomicAdd(T* target, T value) {
  *target += value;
}
template <class T>
void atomicMax(T* target, T value) {
  *target = std::max(*target, value);
}

template <class To, class From>
To bits_as(From from) {
  To to{};
  std::memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}
template <class T>
Operand in(T value) {
  return {nullptr, bits_as<std::uint64_t>(value)};
}
template <class T>
Operand out(T& value) {
  return {&value, bits_as<std::uint64_t>(value)};
}

static double decode(std::uint64_t bits, const char* format) {
  switch (format[0] == 'f' ? format[1] : format[0]) {
    case '6':
      return bits_as<double>(bits);
    case '1':
      return bits_as<_Float16>(bits);
    case 'b':
      return bits_as<float>(bits << 16);
    default:
      return bits_as<float>(bits);
  }
}

static void convert(const char* to, const char* from, const Operands& operands) {
  const double value = decode(operands[1].bits, from);
  const auto single = bits_as<std::uint32_t>(static_cast<float>(value));
  if (!std::strcmp(to, "f16")) {
    *static_cast<_Float16*>(operands[0].place) = static_cast<_Float16>(value);
  } else if (!std::strcmp(to, "bf16")) {
    *static_cast<std::uint16_t*>(operands[0].place) = (single + 0x7fff + (single >> 16 & 1)) >> 16;
  } else {
    *static_cast<std::uint32_t*>(operands[0].place) =
        to[0] == 't' ? (single + 0x1000) & ~0x1fffU : single;
  }
}

static void copy(int bytes, const Operands& operands) {
  unsigned char* to = shared + operands[0].bits;
  if (operands[0].bits % bytes != 0 || (operands[2].bits != 0 && operands[1].bits % bytes != 0)) {
    std::abort();
  }
  std::memset(to, 0xff, bytes);
  threads[current].copies.open.push_back([=] {
    std::memset(to, 0, bytes);
    std::memcpy(to, bits_as<const void*>(operands[1].bits), operands[2].bits);
  });
}

struct Signal {
  std::uint64_t arrivals = 0, arrived = 0, bytes = 0, phase = 0;
  Batch copies;
};
static std::map<std::uint64_t, Signal> signals;

static void copy_tile(const Operands& operands) {
  Signal& signal = signals[operands[3].bits];
  std::memset(shared + operands[0].bits, 0xff, operands[2].bits);
  signal.copies.push_back([=, &signal] {
    std::memcpy(shared + operands[0].bits, bits_as<const void*>(operands[1].bits),
                operands[2].bits);
    signal.bytes -= operands[2].bits;
  });
}

static void mbarrier(const char* text, Signal& signal, std::uint64_t value) {
  if (std::strstr(text, "init")) {
    signal = {value};
  } else if (std::strstr(text, "arrive")) {
    ++signal.arrived;
    signal.bytes += value;
  }
  while (true) {
    if (signal.arrived == signal.arrivals && signal.bytes == 0) {
      signal = {signal.arrivals, 0, 0, signal.phase + 1};
    }
    if (!std::strstr(text, "try_wait") || signal.phase % 2 != value) {
      return;
    }
    for (const auto& action : std::exchange(signal.copies, {})) {
      action();
    }
    swapcontext(&threads[current].context, &scheduler);
  }
}

static void mma(int m, int k, const char* format, const Operands& operands) {
  const int lane = current % 32, sums = m / 4;
  const int packed = std::strstr(format, "f16") ? 2 : 1;
  threads[current].offered = operands;
  meet(meetings[1 + current / 32], 32);
  const auto element = [&](int group, int term, int first_register, int registers_a_run) {
    const Operands& owner = threads[current - lane + 4 * group + term / packed % 4].offered;
    return decode(
        owner[first_register + term / (4 * packed) * registers_a_run].bits >> 16 * (term % packed),
        format);
  };
  for (int s = 0; s < sums; ++s) {
    double sum = 0;
    for (int term = 0; term < k; ++term) {
      sum += element(lane / 4, term, sums + s / 2, m / 8) *
             element(lane % 4 * 2 + s % 2, term, sums + m * k / 32 / packed, 1);
    }
    if (format[1] == '6') {
      *static_cast<double*>(operands[s].place) += sum;
    } else {
      *static_cast<float*>(operands[s].place) += static_cast<float>(sum);
    }
  }
  meet(meetings[1 + current / 32], 32);
}

static double described(std::uint64_t descriptor, bool is_transposed, int place, int term,
                        const char* format) {
  const auto field = [&](int first) { return (descriptor >> first & 0x3fff) * 16; };
  const std::uint64_t address =
      field(0) + (is_transposed ? place % 64 * 2 + place / 64 * field(16) + term % 8 * 128 +
                                      term / 8 * field(32)
                                : place % 8 * 128 + place / 8 * field(32) + term * 2);
  return decode(*reinterpret_cast<std::uint16_t*>(shared + (address ^ (address >> 3 & 0x70))),
                format);
}

static void wgmma(int n, const char* format, const char* flags, const Operands& operands) {
  int adds = 0, left_transposed = 0, right_transposed = 0;
  std::sscanf(flags, "}, %%%*d, %%%*d, %d, 1, 1, %d, %d", &adds, &left_transposed,
              &right_transposed);
  const int thread = current % 128;
  threads[current].products.open.push_back([=] {
    for (int s = 0; s < n / 2; ++s) {
      const int row = thread / 32 * 16 + thread % 32 / 4 + s / 2 % 2 * 8;
      const int column = s / 4 * 8 + thread % 4 * 2 + s % 2;
      float& total = *static_cast<float*>(operands[s].place);
      double sum = adds ? total : 0;
      for (int term = 0; term < 16; ++term) {
        sum += described(operands[n / 2].bits, left_transposed, row, term, format) *
               described(operands[n / 2 + 1].bits, right_transposed, column, term, format);
      }
      total = static_cast<float>(sum);
    }
  });
}

static void ptx(const char* text, const Operands& operands) {
  Thread& self = threads[current];
  const auto starts = [&](const char* prefix) {
    return !std::strncmp(text, prefix, std::strlen(prefix));
  };
  int a = 0, b = 0;
  char to[8] = "", from[8] = "";
  if (std::sscanf(text, "mma.sync.aligned.m%dn8k%d.row.col.%*[^.].%7[^.]", &a, &b, from) == 3) {
    mma(a, b, from, operands);
  } else if (std::sscanf(text, "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%7[^.]", &a, from) ==
             2) {
    wgmma(a, std::strstr(text, "bf16") ? "bf16" : "f16", std::strchr(text, '}'), operands);
  } else if (std::sscanf(text, "cp.async.c%*c.shared.global [%%0], [%%1], %d", &a) == 1) {
    copy(a, operands);
  } else if (starts("cp.async.bulk")) {
    copy_tile(operands);
  } else if (std::strstr(text, "mbarrier.")) {
    mbarrier(text, signals[operands[0].bits], operands[1].bits);
  } else if (std::strstr(text, "@p ld.global")) {
    const std::size_t words = operands.size() - 2, bytes = std::strstr(text, ".b16") ? 2 : 4;
    for (std::size_t k = 0; k < words && operands[words].bits != 0; ++k) {
      std::memcpy(operands[k].place, bits_as<const char*>(operands[words + 1].bits) + k * bytes,
                  bytes);
    }
  } else if (std::strstr(text, "elect.sync")) {
    *static_cast<unsigned*>(operands[0].place) = current % 32 == 0;
  } else if (starts("cvt")) {
    std::sscanf(std::strchr(text + (starts("cvt.rn") ? 4 : 0), '.'), ".%7[^.].%7s", to, from);
    convert(to, from, operands);
  } else if (starts("min.NaN") || starts("max.NaN")) {
    float& x = *static_cast<float*>(operands[0].place);
    const auto y = bits_as<float>(operands[1].bits);
    x = x != x || (starts("min") ? x < y : x > y) ? x : y;
  } else if (std::strstr(text, "min.u32") || std::strstr(text, "max.u32")) {
    int& x = *static_cast<int*>(operands[0].place);  // Signed, since the top bits are flipped.
    const auto y = static_cast<int>(operands[1].bits);
    x = std::strstr(text, "min") ? std::min(x, y) : std::max(x, y);
  } else if (std::strstr(text, "commit_group")) {
    (starts("cp") ? self.copies : self.products).commit();
  } else if (std::strstr(text, "wait_group")) {
    (starts("cp") ? self.copies : self.products).await(std::atoi(std::strchr(text, ' ')));
  } else if (*text != 0 && !std::strstr(text, "fence") && !starts("prefetch")) {
    std::fprintf(stderr, "not emulated: %s\n", text);
    std::abort();
  }
}

static void run_block(Index size) {
  constexpr std::size_t stack_bytes = 128 << 10;
  static char* const stacks = new char[1024 * stack_bytes];
  std::memset(shared, 0xff, sizeof shared);
  threads.assign(size.x * size.y * size.z, {});
  for (unsigned k = 0; k < threads.size(); ++k) {
    threads[k].index = {k % size.x, k / size.x % size.y, k / size.x / size.y};
    getcontext(&threads[k].context);
    threads[k].context.uc_stack = {stacks + k * stack_bytes, 0, stack_bytes};
    threads[k].context.uc_link = &scheduler;
    makecontext(&threads[k].context, [] { kernel(), threads[current].is_done = true; }, 0);
  }
  for (bool is_running = true; std::exchange(is_running, false);) {
    for (current = 0; current < threads.size(); ++current) {
      if (!threads[current].is_done) {
        is_running = true;
        swapcontext(&scheduler, &threads[current].context);
      }
    }
  }
}

template <class Result, class... Parameters>
std::function<void(void**)> unpacking(Result (*function)(Parameters...)) {
  return [function](void** arguments) {
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      function(*static_cast<Parameters*>(arguments[k])...);
    }(std::index_sequence_for<Parameters...>{});
  };
}

}  // namespace emulator

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) alignas(n)
#define threadIdx emulator::threads[emulator::current].index
#define blockIdx emulator::block
#define __syncthreads() emulator::meet(emulator::meetings[0], emulator::threads.size())
#define __shfl_sync(mask, value, lane) (value)
#define __cvta_generic_to_shared(p) ((const unsigned char*)(p) - emulator::shared)
#define cudaFuncSetAttribute(...) 0
#define cudaGetErrorString(status) ""
#define cudaFreeAsync(memory, stream) std::free(memory)

using emulator::atomicAdd;
using emulator::atomicMax;
using cudaStream_t = void*;
using dim3 = emulator::Index;

static int cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t) {
  *memory = std::memset(std::malloc(bytes), 0xff, bytes);
  return 0;
}

template <class Function>
int cudaLaunchKernel(Function function, dim3 groups, dim3 size, void** arguments, long,
                     cudaStream_t) {
  emulator::kernel = [&] { emulator::unpacking(function)(arguments); };
  for (unsigned k = 0; k < groups.x * groups.y * groups.z; ++k) {
    emulator::block = {k % groups.x, k / groups.x % groups.y, k / groups.x / groups.y};
    emulator::run_block(size);
  }
  return 0;
}
