#pragma once

#include <array>
#include <string_view>

/// The fixed parts of an exported kernel's launcher and header.
namespace treadle::printing::launcher_texts {

/// How one target's host code is spelled. In `allocate`, `upload` and `release`, {0} is the
/// handle, {1} the size and {2} the contents.
struct Host {
  std::string_view includes;
  std::string_view header_includes;
  std::string_view leading_parameters;  ///< {0} is the launcher's name, {1} the names' prefix.
  std::string_view handle;
  std::string_view allocate;
  std::string_view upload;
  std::string_view release;
  std::string_view driver_message;
  std::string_view remarks;
};

inline constexpr std::string_view opencl_includes =
    "#ifndef CL_TARGET_OPENCL_VERSION\n#define CL_TARGET_OPENCL_VERSION 120\n#endif\n"
    "#include <CL/cl.h>\n";

/// By Backend.
inline constexpr std::array<Host, 3> hosts{{
    {"", "", "", "void*",
     "tr_status = ({0} = __builtin_aligned_alloc(128, ({1} + 127) / 128 * 128)) ? 0 : 1;",
     "__builtin_memcpy({0}, {2}, sizeof {2} - 1);", "__builtin_free({0});", "\"out of memory\"",
     "It returns when the kernel has ended."},
    {opencl_includes, opencl_includes, "{0}_program* {1}program, cl_command_queue {1}queue",
     "cl_mem", "{0} = clCreateBuffer(tr_program->context, CL_MEM_READ_WRITE, {1}, 0, &tr_status);",
     "tr_status = clEnqueueWriteBuffer(tr_queue, {0}, CL_FALSE, 0, sizeof {2} - 1, {2}, 0, 0, 0);",
     "if ({0}) clReleaseMemObject({0});", "\"OpenCL reported this error\"",
     "The queue must be in order. It does not wait. One thread at a time may use a program."},
    {"#include <cuda_runtime.h>\n", "", "void* {1}stream", "void*",
     "tr_status = cudaMallocAsync(&{0}, {1}, (cudaStream_t)tr_stream);",
     "tr_status = cudaMemcpyAsync({0}, {2}, sizeof {2} - 1, cudaMemcpyHostToDevice, "
     "(cudaStream_t)tr_stream);",
     "if ({0}) cudaFreeAsync({0}, (cudaStream_t)tr_stream);",
     "cudaGetErrorString((cudaError_t)tr_status)",
     "`stream` is a cudaStream_t, and arrays are device pointers. It does not wait."},
}};

inline constexpr std::string_view arithmetic =
    R"(__attribute__((unused)) static inline long tr_host_min(long a, long b) { return a < b ? a : b; }
__attribute__((unused)) static inline long tr_host_max(long a, long b) { return a > b ? a : b; }
__attribute__((unused)) static inline long tr_host_div(long a, long b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
__attribute__((unused)) static inline long tr_host_mod(long a, long b) { return b ? a - b * tr_host_div(a, b) : 0; }
__attribute__((unused)) static inline long tr_host_pow(long a, long b) { return b > 0 ? a * tr_host_pow(a, b - 1) : 1; }
)";

inline constexpr std::string_view run_groups = R"(#ifdef _OPENMP
#include <omp.h>
#endif

/* Gives each thread an equal share of the groups, unless there is little work. */
static int tr_host_run(void (*run)(void* const*, long, long, void*), void* const* arguments,
                       long groups, long work, long scratch_bytes) {
  int status = 0;
#ifdef _OPENMP
#pragma omp parallel if (groups > 1 && (double)groups * work > 1e5) reduction(| : status)
#endif
  {
#ifdef _OPENMP
    const long thread = omp_get_thread_num(), threads = omp_get_num_threads();
#else
    const long thread = 0, threads = 1;
#endif
    const long first = groups * thread / threads, last = groups * (thread + 1) / threads;
    void* scratch = scratch_bytes ? __builtin_aligned_alloc(128, (scratch_bytes + 127) / 128 * 128) : 0;
    if (scratch_bytes && !scratch) status = 1;
    else if (first < last) run(arguments, first, last, scratch);
    __builtin_free(scratch);
  }
  return status;
}

)";

// {0} is the launcher's name, {1} the count of kernels, {2} their names, {3} the source and
// {4} the build options.
inline constexpr std::string_view opencl_program = R"(typedef struct {0}_program {{
  cl_context context;
  cl_kernel kernels[{1}];
}} {0}_program;

void {0}_destroy({0}_program* program) {{
  if (!program) return;
  for (int k = 0; k < {1}; ++k) {{
    if (program->kernels[k]) clReleaseKernel(program->kernels[k]);
  }}
  __builtin_free(program);
}}

int {0}_create(cl_context context, cl_device_id device, {0}_program** result) {{
  const char* const names[] = {{{2}}};
  const char* source =
{3};
  {0}_program* program = ({0}_program*)__builtin_calloc(1, sizeof *program);
  *result = 0;
  if (!program) return CL_OUT_OF_HOST_MEMORY;
  program->context = context;
  cl_int status = 0;
  cl_program built = clCreateProgramWithSource(context, 1, &source, 0, &status);
  if (!status) status = clBuildProgram(built, 1, &device, {4}, 0, 0);
  for (int k = 0; k < {1} && !status; ++k) program->kernels[k] = clCreateKernel(built, names[k], &status);
  if (built) clReleaseProgram(built);
  if (status) {0}_destroy(program);
  else *result = program;
  return status;
}}

)";

inline constexpr std::string_view opencl_declarations = R"(/* The kernels, built for one device. */
typedef struct {0}_program {0}_program;
int {0}_create(cl_context context, cl_device_id device, {0}_program** program);
void {0}_destroy({0}_program* program);

)";

// {0} is the launcher's name, {1} the includes, {2} other declarations, {3} the arrays' shapes,
// {4} remarks and {5} the parameters.
inline constexpr std::string_view header = R"(/* Generated by Treadle. */
#ifndef TREADLE_EXPORT_{0}
#define TREADLE_EXPORT_{0}

#include <stdbool.h>
#include <stdint.h>
{1}
#ifdef __cplusplus
extern "C" {{
#endif

{2}/* Runs the kernel, and gives 0 or a status for {0}_error.
 * {4}
 * An array that is written must not overlap another.
{3} */
int {0}({5});

/* What a status means. */
const char* {0}_error(int status);

#ifdef __cplusplus
}}
#endif
#endif
)";

}  // namespace treadle::printing::launcher_texts
