#include <algorithm>

#include "emit/dialects.hpp"
#include "emit/parts.hpp"
#include "emit/ptx.hpp"
#include "lower/gpu/bulk_copies.hpp"
#include "lower/gpu/passes.hpp"
#include "lower/gpu/resources.hpp"
#include "support/format.hpp"
#include "treadle/ir/linear.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

using lowered::Parameter;

/// More shared memory than this must be asked for at the launch.
constexpr std::int64_t static_shared_bytes = 48 << 10;

/// CUDA C++ with no headers. A vector is a struct of an array.
class CudaDialect final : public Printer {
 public:
  using Printer::Printer;

 private:
  void block(const lowered::Block& nodes) override {
    const lowered::For* previous = nullptr;
    for (const lowered::Node& node : nodes) {
      const auto* next = std::get_if<lowered::For>(&node);
      const bool is_tail = next != nullptr && previous != nullptr && next->begin == previous->end &&
                           !is_literal(next->begin);
      is_tail ? resume(*next) : statement(node);
      previous = next;
    }
  }

  /// NVVM 13.0 derives the addresses in a peeled tail from those that the loop before it ended
  /// with, and can be off by an element. It cannot if the tail's start is hidden from it.
  void resume(lowered::For tail) {
    const DType type = program().offset_type;
    const std::string start = fresh("start");
    line(fmt::format("{} {} = {};", type_name(type), start, index(tail.begin).text));
    line(fmt::format(R"(asm("" : "+{}"({}));)", type == int64 ? 'l' : 'r', start));
    const Expr length = simplify_index(tail.end - tail.begin);
    tail.begin = verbatim(start, type);
    tail.end = is_literal(length) ? tail.begin + integer(length->integer, type) : tail.end;
    loop(tail);
  }

  std::int64_t function(const lowered::Launch& launch, const std::string& function_name) override {
    tables();
    std::vector<std::string> parameters;
    matrices_ = gpu::matrices_of(launch);
    parameters.reserve(matrices_.size() + launch.parameters.size());
    for (const Expr& matrix : matrices_) {
      define("tensor_map",
             [] { return "struct __align__(64) tr_tensor_map { char bytes[128]; };"; });
      parameters.push_back("const __grid_constant__ tr_tensor_map " + intrinsic(matrix).text);
    }
    for (const Parameter& parameter : launch.parameters) {
      parameters.push_back(parameter.kind == Parameter::Kind::image
                               ? "const unsigned long long " + name(parameter.name)
                               : declaration(parameter));
    }
    open(fmt::format("extern \"C\" __global__ void {}{}({})", launch_bounds(launch), function_name,
                     fmt::join(parameters, ", ")));
    const std::int64_t dynamic_bytes = declare_shared_memory(launch);
    body(launch.body);
    close();
    return dynamic_bytes;
  }

  [[nodiscard]] std::string launch_bounds(const lowered::Launch& launch) const {
    if (options().any_group_size) {
      return {};
    }
    const auto& size = launch.group_size;
    const std::int64_t groups = gpu::resident_groups(launch, program().target);
    return fmt::format("__launch_bounds__({}{}) ", size[0] * size[1] * size[2],
                       groups > 0 ? fmt::format(", {}", groups) : "");
  }

  /// Gives the bytes that the launch must ask for.
  std::int64_t declare_shared_memory(const lowered::Launch& launch) {
    const gpu::LocalMemory memory = gpu::lay_out_local_memory(launch);
    if (memory.separate_bytes <= static_shared_bytes) {
      for (const auto& [storage, offset] : memory.offsets) {
        line(fmt::format("__shared__ {};", declaration(*storage)));
      }
      return 0;
    }
    line(fmt::format("extern __shared__ __align__({0}) unsigned char tr_shared{0}[];",
                     memory.alignment));
    for (const auto& [storage, offset] : memory.offsets) {
      line(fmt::format("{0}* const {1} = ({0}*)(tr_shared{2} + {3});", type_name(storage->type),
                       name(storage->name), memory.alignment, offset));
    }
    return memory.bytes;
  }

  std::vector<std::string> compiler_flags() override {
    const Settings& settings = program().kernel.settings();
    if (settings.preambles.empty() && settings.functions.empty()) {
      return {};
    }
    // One preamble then serves every back end.
    return {"--device-as-default-execution-space"};
  }

  void barrier(const lowered::Barrier& /*node*/) override { line("__syncthreads();"); }

  void prefetch(const lowered::Prefetch& node) override {
    if (space_of(node.element) == AddressSpace::global) {
      line(fmt::format(R"(asm volatile("prefetch.global.L2 [%0];" :: "l"({}));)",
                       address(node.element)));
    }
  }

  /// Reads of a streaming input are the first to leave the cache.
  Code expression(const Expr& expr) override {
    const Kernel& kernel = program().kernel;
    const Variable* array = expr.is(Op::flat) ? kernel.find_variable(expr->name) : nullptr;
    const DType type = expr->type;
    if (array == nullptr || !array->streaming || kernel.is_written(array->name) ||
        type.bytes() > 16 || type.is_record()) {
      return Printer::expression(expr);
    }
    const std::string function =
        helper("streamed_" + mangled(type), type, fmt::format("const {}* from", type_name(type)),
               fmt::format("const {0} bits = __ldcs((const {0}*)from);\n{1} value;\n"
                           "memcpy(&value, &bits, sizeof bits);\nreturn value;",
                           word_of(type), type_name(type)));
    return {fmt::format("{}({})", function, address(expr))};
  }

  /// A built-in type of the same size, up to 16 bytes.
  std::string word_of(DType type) {
    return type.bytes() < 8 ? type_name(unsigned_twin(type))
                            : fmt::format("uint{}", type.bytes() / 4);
  }

  void stream(const lowered::Assign& node) override {
    const DType type = node.target->type;
    if (type.bytes() > 16 || type.is_record() || (type.is_complex() && !program().target.is_gpu)) {
      Printer::stream(node);
      return;
    }
    const std::string word = word_of(type);
    const std::string function = helper(
        "stream_" + mangled(type), {}, fmt::format("{0}* to, {0} value", type_name(type)),
        fmt::format("{0} bits;\nmemcpy(&bits, &value, sizeof bits);\n__stcs(({0}*)to, bits);",
                    word));
    const std::string target = address(node.target);
    line(fmt::format("{}({}, {});", function, target, text(node.value)));
  }

  std::string native_atomic(Op op, DType type, const std::string& address,
                            const std::string& operand) override {
    if (type.bytes() < 4 || (type.is_float() && op != Op::add)) {
      return {};
    }
    std::string operation(name_of(op).substr(name_of(op).starts_with("bit_") ? 4 : 0, 3));
    operation[0] = static_cast<char>(operation[0] - 'a' + 'A');
    if (type.is_float() || type.bytes() == 4) {
      return fmt::format("atomic{}({}, {})", operation, address, operand);
    }
    const bool keeps_sign = type.is_signed() && (op == Op::minimum || op == Op::maximum);
    return fmt::format("atomic{0}(({1}long long*){2}, ({1}long long)({3}))", operation,
                       keeps_sign ? "" : "unsigned ", address, operand);
  }

  std::string compare_and_swap(DType word, const std::string& address, const std::string& expected,
                               const std::string& desired) override {
    return fmt::format("atomicCAS({}{}, {}, {})", word == uint64 ? "(unsigned long long*)" : "",
                       address, expected, desired);
  }

  Code read_image(const Expr& element) override {
    const Exprs coordinates = coordinates_of(element);
    const DType type = channels_of(element->type);
    const bool has_planes = coordinates.size() == 3;
    const std::string function = helper(
        fmt::format("texel{}_{}", coordinates.size(), mangled(type)), type,
        fmt::format("unsigned long long image, int x, int y{}", has_planes ? ", int z" : ""),
        fmt::format("{0} c;\n"
                    "asm(\"tex.{1}d.v4.{2}32.s32 {{%0, %1, %2, %3}}, [%4, {{%5, %6{3}}}];\"\n"
                    "    : \"={4}\"(c.s[0]), \"={4}\"(c.s[1]), \"={4}\"(c.s[2]), \"={4}\"(c.s[3])\n"
                    "    : \"l\"(image), \"r\"(x), \"r\"(y){5});\n"
                    "return c;",
                    type_name(type), coordinates.size(),
                    type.is_float()    ? 'f'
                    : type.is_signed() ? 's'
                                       : 'u',
                    has_planes ? ", %7, %7" : "", type.is_float() ? 'f' : 'r',
                    has_planes ? ", \"r\"(z)" : ""));
    Exprs operands{variable(element->name, uint64)};
    operands.insert(operands.end(), coordinates.begin(), coordinates.end());
    return from_channels(*this, call(function, operands), element->type);
  }

  void write_image(const lowered::Assign& node) override {
    const DType pixel = node.target->type;
    const Exprs coordinates = coordinates_of(node.target);
    const bool has_planes = coordinates.size() == 3;
    const std::string word = word_of(pixel);
    const std::string function =
        helper(fmt::format("write_texel{}_{}", coordinates.size(), mangled(pixel)), {},
               fmt::format("{} value, unsigned long long image, int x, int y{}", type_name(pixel),
                           has_planes ? ", int z" : ""),
               fmt::format("{} bits;\nmemcpy(&bits, &value, sizeof bits);\n"
                           "surf{}Dwrite(bits, image, x * (int)sizeof bits, y{});",
                           word, coordinates.size(), has_planes ? ", z" : ""));
    Exprs operands{node.value, variable(node.target->name, uint64)};
    operands.insert(operands.end(), coordinates.begin(), coordinates.end());
    line(call(function, operands).text + ";");
  }

  Code hardware_id(Op op, int axis) override {
    const char letter = static_cast<char>('x' + axis);
    const std::string type = type_name(program().offset_type);
    if (op == Op::group_id && options().any_group_size) {
      return {
          fmt::format("({0})blockIdx.{1} * ({0})blockDim.{1} + ({0})threadIdx.{1}", type, letter),
          Precedence::sum};
    }
    return c_cast(type, {fmt::format("{}Idx.{}", op == Op::local_id ? "thread" : "block", letter)});
  }

  Code intrinsic(const Expr& expr) override {
    if (gpu::is(expr, gpu::Intrinsic::matrix)) {
      return {fmt::format("tr_matrix{}", std::ranges::find(matrices_, expr) - matrices_.begin())};
    }
    return is_memory_intrinsic(expr) ? memory_intrinsic(*this, expr) : ptx_intrinsic(*this, expr);
  }

  Code lane(Code vector, DType /*type*/, int index) override {
    return {fmt::format("{}.s[{}]", enclosed(std::move(vector), Precedence::postfix), index)};
  }

  Code reinterpret(Code value, DType from, DType to) override {
    const std::string function = helper(
        fmt::format("{}_from_bits_of_{}", to, from), to, type_name(from) + " a",
        fmt::format("{} result;\nmemcpy(&result, &a, sizeof a);\nreturn result;", type_name(to)));
    return {fmt::format("{}({})", function, value.text)};
  }

  Code convert_half(Code value, DType from, DType to) override {
    return {fmt::format("{}({})", conversion(from, to), value.text)};
  }

  /// A helper around the instruction that converts between two floating types.
  std::string conversion(DType from, DType to) {
    const auto spelling = [](DType type) {
      return type == bfloat16 ? "bf16" : fmt::format("f{}", 8 * type.bytes());
    };
    const auto constraint = [](DType type) {
      return type == float64 ? 'd' : type == float32 ? 'f' : 'h';
    };
    return helper(
        fmt::format("{}_from_{}", to, from), to, type_name(from) + " a",
        fmt::format("{} result;\nasm(\"cvt{}.{}.{} %0, %1;\" : \"={}\"(result) : \"{}\"(a));\n"
                    "return result;",
                    type_name(to), to.bytes() < from.bytes() ? ".rn" : "", spelling(to),
                    spelling(from), constraint(to), constraint(from)));
  }

  std::string builtin(std::string_view function, DType type) override {
    const bool is_ampere = program().target.compute_capability >= 80;
    if (function == "to_bfloat16") {
      return is_ampere ? conversion(float32, bfloat16) : "";
    }
    if (type == float32 && is_ampere && (function == "minimum" || function == "maximum")) {
      return helper(
          fmt::format("{}_float32", function), type, "float a, float b",
          fmt::format("asm(\"{}.NaN.f32 %0, %0, %1;\" : \"+f\"(a) : \"f\"(b));\nreturn a;",
                      function.substr(0, 3)));
    }
    if (type.is_float()) {
      return is_c_math(function) || function == "rsqrt"
                 ? fmt::format("{}{}", function, type == float32 ? "f" : "")
                 : "";
    }
    const bool is_wide = type == uint64;
    if (function == "count_ones") {
      return is_wide ? "__popcll" : "__popc";
    }
    if (function == "leading_zeros") {
      return is_wide ? "__clzll" : "__clz";
    }
    if (function == "high_product") {
      return is_wide ? "__umul64hi" : "__umulhi";
    }
    return function == "printf" ? "printf" : "";
  }

  std::string vector_type(DType type) override {
    const std::string key = mangled(type);
    define(key, [&] {
      return fmt::format("struct __align__({}) tr_{} {{ {} s[{}]; }};",
                         std::min<std::int64_t>(type.bytes(), 16), key, type_name(type.element()),
                         type.bytes() / type.element().bytes());
    });
    return "tr_" + key;
  }

  std::string_view helper_qualifier() override { return "static __device__ __forceinline__"; }
  // Constant memory serves one address a cycle, and a warp's subscripts may all differ.
  std::string_view table_qualifier() override { return "static __device__ const"; }

  Exprs matrices_;  ///< Of the present function.
};

}  // namespace

Source emit_cuda(const lowered::Program& program, const EmitOptions& options) {
  lowered::Program optimized = program;
  gpu::optimize(optimized, {.has_tensor_maps = !options.exported});
  Source source = CudaDialect(optimized, options).print();
  source.architecture_specific = is_architecture_specific(optimized);
  for (std::size_t k = 0; k < optimized.launches.size(); ++k) {
    source.entry_points[k].tensor_maps = tensor_maps_of(optimized.launches[k]);
  }
  return source;
}

}  // namespace treadle::printing
