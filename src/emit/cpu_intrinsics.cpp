#include <bit>
#include <span>
#include <string_view>

#include "emit/cpu_vectors.hpp"
#include "emit/parts.hpp"
#include "lower/cpu/intrinsics.hpp"
#include "lower/cpu/vectors.hpp"
#include "support/format.hpp"
#include "treadle/support/error.hpp"

namespace treadle::printing {
namespace {

using cpu::Intrinsic;

/// gcc has `__builtin_shufflevector` from version 12 on.
constexpr std::string_view shuffle_macro = R"(#if defined __clang__ || __GNUC__ >= 12
#define tr_shuffle(T, a, b, ...) ((T)__builtin_shufflevector(a, b, __VA_ARGS__))
#else
#define tr_shuffle(T, a, b, ...) ({ \
  const __typeof__(a) tr_a = a, tr_b = b; \
  const int tr_from[] = {__VA_ARGS__}, tr_n = sizeof tr_a / sizeof tr_a[0]; \
  T tr_r = {}; \
  _Pragma("GCC unroll 64") for (unsigned tr_k = 0; tr_k < sizeof tr_from / sizeof(int); ++tr_k) \
    if (tr_from[tr_k] >= 0) \
      tr_r[tr_k] = tr_from[tr_k] < tr_n ? tr_a[tr_from[tr_k] % tr_n] : tr_b[tr_from[tr_k] % tr_n]; \
  tr_r; })
#endif)";

/// The ways to spell what works under a mask.
enum class Masking : std::uint8_t { by_lanes, avx2, avx512 };

class Intrinsics {
 public:
  Intrinsics(Printer& printer, const Expr& expr)
      : printer_(printer), target_(printer.program().target), expr_(expr) {}

  Code print(Intrinsic kind) {
    switch (kind) {
      case Intrinsic::load:
        return expr_->operands.size() == 1 ? in_memory(expr_->type) : masked_load();
      case Intrinsic::store:
        if (expr_->operands.size() == 2) {
          return {in_memory(expr_.operand(1)->type).text + " = " + printer_.text(expr_.operand(1))};
        }
        return masked_store();
      case Intrinsic::stream:
        return expr_->operands.size() == 2 ? stream() : masked_stream();
      case Intrinsic::misalignment:
        return {
            fmt::format("(long)((unsigned long){} % {} / {})", printer_.address(expr_.operand(0)),
                        expr_.operand(1)->integer, expr_.operand(0)->type.bytes()),
            Precedence::prefix};
      case Intrinsic::gather:
        return gather();
      case Intrinsic::pick:
        return pick();
      case Intrinsic::scatter:
        return scatter();
      case Intrinsic::pack:
        return pack();
      case Intrinsic::lane:
        return {fmt::format("{}[{}]",
                            enclosed(printer_.expression(expr_.operand(0)), Precedence::postfix),
                            printer_.index(expr_.operand(1)).text)};
      case Intrinsic::shuffle:
        return shuffle();
      case Intrinsic::permute:
        return permute();
      case Intrinsic::hold:
        return call_helper(printer_, "hold", expr_, expr_->type,
                           "__asm__(\"\" : \"+v\"(a));\nreturn a;");
      case Intrinsic::blend:
        return blend();
      case Intrinsic::any:
        return any();
      case Intrinsic::first_lanes:
        return first_lanes();
      default:
        internal_error(fmt::format("the intrinsic '{}' is left in code for a CPU", expr_->name));
    }
  }

 private:
  [[nodiscard]] Masking masking(DType type) const {
    if (!fits_x86_register(target_, type)) {
      return Masking::by_lanes;
    }
    if (target_.instruction_set == InstructionSet::avx512) {
      return Masking::avx512;
    }
    return type.element().bytes() >= 4 ? Masking::avx2 : Masking::by_lanes;
  }

  /// A loop that does `action` for each lane `k` of the mask in parameter `mask`.
  [[nodiscard]] std::string for_lanes(char mask, std::string_view action) const {
    const bool has_bits = target_.instruction_set == InstructionSet::avx512;
    return fmt::format("for (int k = 0; k < $N; ++k) if ({}{}) {};", mask,
                       has_bits ? " >> k & 1" : "[k]", action);
  }

  /// The vector mask in parameter `mask`, which is operand `number`, with lanes as wide as
  /// `type`'s.
  std::string mask_like(DType type, const char* mask, std::size_t number) {
    return printer_.text(cast(integers_like(type), verbatim(mask, expr_.operand(number)->type)));
  }

  /// Declares `lanes`, with a bit for each byte of the vector mask in parameter `mask`.
  static std::string mask_bytes(char mask) {
    return fmt::format(
        "unsigned lanes;\n__asm__(\"vpmovmskb %1, %0\" : \"=r\"(lanes) : \"x\"({}));\n", mask);
  }

  /// AVX2 has no masked access to elements of under 4 bytes.
  [[nodiscard]] bool is_narrow_in_avx2(DType type, std::size_t mask) const {
    return target_.instruction_set == InstructionSet::avx2 && type.element().bytes() < 4 &&
           type.bytes() >= 8 && fits_x86_register(target_, expr_.operand(mask)->type);
  }

  Code in_memory(DType type) {
    return {fmt::format("*({}*){}", printer_.type_name(type), printer_.address(expr_.operand(0))),
            Precedence::prefix};
  }

  /// What a masked access touches. Its vector may be larger than a small array, and gcc takes such
  /// an access for one to other memory. clang does not accept an operand of unknown size.
  static constexpr const char* memory_type =
      "#ifdef __clang__\ntypedef $T memory;\n#else\ntypedef char memory[];\n#endif\n";

  Code masked_load() {
    const DType type = expr_->type;
    std::string body = "$T r = {};\n" + for_lanes('b', "r[k] = a[k]");
    if (masking(type) == Masking::avx512) {
      body = memory_type + fmt::format(
                               "$T r;\n__asm__(\"vmovdqu{} %1, %0%{{%2%}}%{{z%}}\" : \"=v\"(r) : "
                               "\"m\"(*(const memory*)a), "
                               "\"Yk\"(b));",
                               8 * type.element().bytes());
    } else if (masking(type) == Masking::avx2) {
      body =
          memory_type +
          fmt::format(
              "$T r;\n__asm__(\"vpmaskmov{} %1, %2, %0\" : \"=x\"(r) : \"m\"(*(const memory*)a), "
              "\"x\"(__builtin_convertvector(b, $I)));",
              size_letter(type));
    } else if (is_narrow_in_avx2(type, 1)) {
      // A whole vector cannot fault if it lies in one page with an element that may be read.
      body = memory_type + mask_bytes('b') +
             fmt::format(
                 "if (lanes == 0) return ($T){{}};\n"
                 "if ((unsigned long)a % 4096 <= 4096 - sizeof($T)) {{\n"
                 "  {} all;\n  __asm__ volatile(\"{} %1, %0\" : \"=x\"(all.bits) : \"m\"(*(const "
                 "memory*)a));\n"
                 "  return ($T)(($I)all.value & {});\n}}\n{}",
                 register_union(printer_, type), type.bytes() == 8 ? "vmovq" : "vmovdqu",
                 mask_like(type, "b", 1), body);
    }
    return call_helper(printer_, "load", expr_, type, body + "\nreturn r;", true);
  }

  Code masked_store() {
    const DType type = expr_.operand(1)->type;
    std::string body = for_lanes('c', "a[k] = b[k]");
    if (masking(type) == Masking::avx512) {
      body =
          memory_type +
          fmt::format(
              "__asm__(\"vmovdqu{} %1, %0%{{%2%}}\" : \"+m\"(*(memory*)a) : \"v\"(b), \"Yk\"(c));",
              8 * type.element().bytes());
    } else if (masking(type) == Masking::avx2) {
      // The instruction takes dozens of cycles on AMD's processors.
      body = memory_type + fmt::format(
                               "const $I k = __builtin_convertvector(c, $I);\nint "
                               "whole;\n__asm__(\"vpmovmskb %1, %0\" "
                               ": \"=r\"(whole) : \"x\"(~k));\n"
                               "if (whole == 0) *($T*)a = b;\nelse __asm__(\"vpmaskmov{} %1, %2, "
                               "%0\" : \"+m\"(*(memory*)a) "
                               ": \"x\"(b), \"x\"(k));",
                               size_letter(type));
    } else if (is_narrow_in_avx2(type, 2)) {
      const DType mask = expr_.operand(2)->type;
      const std::uint32_t all = UINT32_MAX >> static_cast<unsigned>(32 - mask.bytes());
      const std::int64_t step = mask.element().bytes();
      body =
          mask_bytes('c') + fmt::format(
                                "if (lanes == {0}u) *($T*)a = b;\n"
                                "else for (lanes &= {1}u; lanes != 0; lanes &= lanes - 1)\n"
                                "  a[__builtin_ctz(lanes) / {2}] = b[__builtin_ctz(lanes) / {2}];",
                                all, all / ((1U << static_cast<unsigned>(step)) - 1), step);
    }
    return call_helper(printer_, "store", expr_, type, body, true);
  }

  /// A plain store would first read its line, and hold up the streams behind it.
  Code masked_stream() {
    const DType type = expr_.operand(1)->type;
    if (masking(type) == Masking::by_lanes || type.element().bytes() < 4) {
      return masked_store();
    }
    const std::string store = R"(__asm__("movnti %1, %0" : "=m"(a[k]) : "r"((($I)b)[k])))";
    return call_helper(
        printer_, "stream_part", expr_, type,
        masking(type) == Masking::avx512
            ? "for (; c != 0; c &= c - 1) {\n  const int k = __builtin_ctz(c);\n  " + store + ";\n}"
            : for_lanes('c', store),
        true);
  }

  Code stream() {
    const DType type = expr_.operand(1)->type;
    if (!fits_x86_register(target_, type)) {
      return call_helper(printer_, "stream", expr_, type, "*($T*)a = b;", true);
    }

    const auto instruction = [](std::string_view place, std::string_view value) {
      return fmt::format(R"(__asm__("vmovntps %1, %0" : "=m"({}) : "v"({}));)", place, value);
    };
    std::string body = fmt::format("if ((unsigned long)a % sizeof b == 0) {{\n  {}\n",
                                   instruction("*($T*)a", "b"));
    // NumPy aligns to 16 bytes. The processor joins these pieces into whole lines.
    const int lanes = static_cast<int>(16 / type.element().bytes());
    if (type.lanes > lanes) {
      body += "} else if ((unsigned long)a % 16 == 0) {\n";
      const Expr whole = verbatim("b", type);
      for (int first = 0; first < type.lanes; first += lanes) {
        const Expr piece = cpu::slice(whole, first, lanes);
        body += fmt::format(
            "  {}\n",
            instruction(fmt::format("*({}*)(a + {})", printer_.type_name(piece->type), first),
                        printer_.text(piece)));
      }
    }
    // Rows of an odd length have no alignment, and one plain store among streams stalls them all.
    body += R"(} else {
  typedef long long __attribute__((aligned(1), may_alias)) word;
  const union { $T whole; long long words[sizeof b / 8]; } parts = {b};
  _Pragma("GCC unroll 8") for (unsigned k = 0; k < sizeof b / 8; ++k)
    __asm__("movnti %1, %0" : "=m"(((word*)a)[k]) : "r"(parts.words[k]));
})";
    return call_helper(printer_, "stream", expr_, type, body, true);
  }

  [[nodiscard]] bool has_indexed_instruction(DType type, DType offsets) const {
    return masking(type) != Masking::by_lanes && type.element().bytes() >= 4 &&
           fits_x86_register(target_, offsets);
  }

  Code gather() {
    const DType type = expr_->type;
    const DType offsets = expr_.operand(1)->type;
    std::string body = for_lanes('c', "r[k] = a[b[k]]");
    if (has_indexed_instruction(type, offsets)) {
      const bool has_bits = masking(type) == Masking::avx512;
      body = fmt::format(
          "{}__asm__ volatile(\"vpgather{}{} {}(%2,%3,{}), %0{}\" : \"+&v\"(r), {} : \"r\"(a), "
          "\"v\"(b) : "
          "\"memory\");",
          has_bits ? "" : "$I k = __builtin_convertvector(c, $I);\n", size_letter(offsets),
          size_letter(type), has_bits ? "" : "%1, ", type.element().bytes(),
          has_bits ? "%{%1%}" : "", has_bits ? "\"+Yk\"(c)" : "\"+&x\"(k)");
    }
    return call_helper(printer_, "gather", expr_, type, "$T r = {};\n" + body + "\nreturn r;",
                       true);
  }

  /// Returns the vector of `elements`. Left to itself, gcc works out all the addresses first and
  /// runs out of registers.
  std::string packing(DType type, const std::vector<std::string>& elements) {
    const std::string name = printer_.type_name(type);
    if (masking(type) == Masking::by_lanes || type.element().bytes() < 4) {
      return fmt::format("return ({}){{{}}};", name, fmt::join(elements, ", "));
    }
    const bool has_bits = masking(type) == Masking::avx512;
    const std::size_t each = 16 / type.element().bytes();
    const std::string_view loads = each == 2
                                       ? "vmovsd %2, %x1; vmovhpd %3, %x1, %x1"
                                       : "vmovss %2, %x1; vinsertps $16, %3, %x1, %x1; vinsertps "
                                         "$32, %4, %x1, %x1; vinsertps $48, %5, %x1, %x1";
    std::string text = name + " r, t;\n";
    for (std::size_t first = 0; first < elements.size(); first += each) {
      const std::string insert =
          fmt::format("; vinsertf{} ${}, %x1, %0, %0", has_bits ? "32x4" : "128", first / each);
      text += fmt::format("__asm__(\"{}{}\" : {} : \"m\"({}));\n", loads, first == 0 ? "" : insert,
                          first == 0 ? R"("=v"(t), "=v"(r))" : R"("+v"(r), "=&v"(t))",
                          fmt::join(std::span(elements).subspan(first, each), "), \"m\"("));
    }
    return text + "return r;";
  }

  /// Loads are what limits it, so one load gives two offsets where it can.
  Code pick() {
    const DType type = expr_->type;
    const Expr& offsets = expr_.operand(1);
    const DType number = offsets->type.element();
    const std::int64_t scale = expr_.operand(2)->integer;
    const std::string offset_type = printer_.type_name(number);
    // Hides how `a` was made, or the compiler adds its offset again for each lane.
    std::string body = "__asm__(\"\" : \"+r\"(a));\n";
    const bool in_pairs = number.bytes() <= 4 && std::endian::native == std::endian::little;
    if (in_pairs) {
      body += fmt::format("typedef unsigned {} pair __attribute__((aligned(1), may_alias));\n",
                          number.bytes() == 4   ? "long"
                          : number.bytes() == 2 ? "int"
                                                : "short");
    }
    std::vector<std::string> lanes;
    for (int lane = 0; lane < type.lanes; ++lane) {
      const std::string offset = in_pairs
                                     ? fmt::format("({})(((const pair*)b)[{}] >> {})", offset_type,
                                                   lane / 2, number.bytes() * 8 * (lane % 2))
                                     : fmt::format("b[{}]", lane);
      lanes.push_back(fmt::format("a[{}l * {}]", scale, offset));
    }
    body += packing(type, lanes);
    const std::string function =
        printer_.helper(fmt::format("pick_{}_{}_{}", mangled(type), mangled(number),
                                    printer_.number_of(std::to_string(scale))),
                        type,
                        fmt::format("const {}* a, const {}* b",
                                    printer_.type_name(expr_.operand(0)->type), offset_type),
                        body);
    // A later pass may have put the offsets in a variable.
    const std::string place =
        cpu::is(offsets, Intrinsic::load)
            ? printer_.address(offsets.operand(0))
            : fmt::format("(const {}*)({}[]){{{}}}", offset_type, printer_.type_name(offsets->type),
                          printer_.text(offsets));
    return {fmt::format("{}({}, {})", function, printer_.address(expr_.operand(0)), place)};
  }

  Code scatter() {
    const DType type = expr_.operand(1)->type;
    const DType offsets = expr_.operand(2)->type;
    std::string body = for_lanes('d', "a[c[k]] = b[k]");
    if (has_indexed_instruction(type, offsets) && masking(type) == Masking::avx512) {
      body = fmt::format(
          "__asm__ volatile(\"vpscatter{}{} %3, (%1,%2,{})%{{%0%}}\" : \"+Yk\"(d) : \"r\"(a), "
          "\"v\"(c), \"v\"(b) : \"memory\");",
          size_letter(offsets), size_letter(type), type.element().bytes());
    }
    return call_helper(printer_, "scatter", expr_, type, body, true);
  }

  Code pack() {
    std::string lanes;
    for (const Expr& lane : expr_->operands) {
      lanes.append(lanes.empty() ? "" : ", ").append(printer_.text(lane));
    }
    return {fmt::format("(({}){{{}}})", printer_.type_name(expr_->type), lanes)};
  }

  Code shuffle() {
    printer_.define("shuffle", [] { return std::string(shuffle_macro); });
    std::string text =
        fmt::format("tr_shuffle({}, ({}), ({})", printer_.type_name(expr_->type),
                    printer_.text(expr_.operand(0)), printer_.text(expr_.operand(1)));
    for (std::size_t k = 2; k < expr_->operands.size(); ++k) {
      text += fmt::format(", {}", expr_.operand(k)->integer);
    }
    return {text + ")"};
  }

  Code permute() {
    const DType type = expr_->type;
    std::string body = fmt::format(
        "__asm__(\"vpermi2{} %2, %1, %0\" : \"+v\"(c) : \"v\"(a), \"v\"(b));\nreturn ($T)c;",
        size_letter(type));
    if (masking(type) == Masking::avx2) {
      // AVX2 permutes the words of one register, so an element of 8 bytes is a pair of words.
      body = fmt::format(
          "{}__asm__(\"vpermd %0, %1, %0\" : \"+x\"(a) : \"x\"(c));\n"
          "__asm__(\"vpermd %0, %1, %0\" : \"+x\"(b) : \"x\"(c));\n"
          "__asm__(\"vpslld $28, %1, %1; vblendvps %1, %2, %0, %0\" : \"+&x\"(a), \"+&x\"(c) : "
          "\"x\"(b));\nreturn a;",
          type.element().bytes() == 8 ? "__asm__(\"vpshufd $160, %0, %0; vpaddd %0, %0, %0\" : "
                                        "\"+x\"(c));\nc |= 1l << 32;\n"
                                      : "");
    }
    return call_helper(printer_, "permute", expr_, type, body);
  }

  Code blend() {
    const DType type = expr_->type;
    std::string body;
    if (masking(type) == Masking::avx512) {
      body = fmt::format(
          "$T r;\n__asm__(\"vpblendm{} %2, %1, %0%{{%3%}}\" : \"=v\"(r) : \"v\"(c), \"v\"(b), "
          "\"Yk\"(a));\nreturn r;",
          size_letter(type));
    } else if (!expr_.operand(0)->type.is_vector()) {
      body = for_lanes('a', "c[k] = b[k]") + "\nreturn c;";
    } else {
      body = fmt::format("const $I k = {};\nreturn ($T)((($I)b & k) | (($I)c & ~k));",
                         mask_like(type, "a", 0));
    }
    return call_helper(printer_, "blend", expr_, type, body);
  }

  Code any() {
    const DType type = expr_.operand(0)->type;
    if (!type.is_vector()) {
      return {fmt::format("({} != 0)",
                          enclosed(printer_.expression(expr_.operand(0)), Precedence::prefix))};
    }
    return call_helper(
        printer_, "any", expr_, type,
        fits_x86_register(target_, type)
            ? "int r;\n__asm__(\"vpmovmskb %1, %0\" : \"=r\"(r) : \"x\"(a));\nreturn r != 0;"
            : "$E r = 0;\nfor (int k = 0; k < $N; ++k) r |= a[k];\nreturn r != 0;");
  }

  Code first_lanes() {
    const DType type = expr_->type;
    std::string body = "a = a < 0 ? 0 : a > b ? b : a;\n";
    std::string numbers;
    for (int lane = 0; lane < type.lanes; ++lane) {
      numbers += fmt::format("{}, ", lane);
    }
    body += type.is_vector() ? fmt::format("return ($T)(($T){{{}}} < ($E)a);", numbers)
                             : "return (1ul << a) - 1;";
    return call_helper(printer_, "first_lanes", expr_, type, body);
  }

  Printer& printer_;
  const Target& target_;
  const Expr& expr_;
};

std::string filled_in(Printer& printer, std::string_view body, DType type, DType result) {
  std::string text;
  for (std::size_t k = 0; k < body.size(); ++k) {
    const char letter = body[k] == '$' ? body[k + 1] : ' ';
    if (std::string_view("TEINR").find(letter) == std::string_view::npos) {
      text += body[k];
      continue;
    }
    const DType named = letter == 'T'   ? type
                        : letter == 'E' ? type.element()
                        : letter == 'I' ? integers_like(type)
                                        : result;
    text += letter == 'N' ? std::to_string(type.lanes) : printer.type_name(named);
    ++k;
  }
  return text;
}

}  // namespace

bool fits_x86_register(const Target& target, DType type) {
  const bool is_x86 = target.instruction_set == InstructionSet::avx2 ||
                      target.instruction_set == InstructionSet::avx512;
  return is_x86 && type.is_vector() && type.bytes() >= 16 && type.bytes() <= target.vector_bytes;
}

char size_letter(DType type) {
  return "bwdq"[std::countr_zero(static_cast<unsigned>(type.element().bytes()))];
}

DType integers_like(DType type) {
  const auto steps = std::countr_zero(static_cast<unsigned>(type.element().bytes()));
  return {static_cast<Scalar>(static_cast<int>(Scalar::int8) + steps), type.lanes};
}

Code call_helper(Printer& printer, std::string_view stem, const Expr& expr, DType type,
                 std::string_view body, bool by_address) {
  std::string key = fmt::format("{}_{}", stem, mangled(type));
  for (const Expr& operand : expr->operands) {
    key += operand->type.element() == type.element() ? "" : "_" + mangled(operand->type);
  }
  key += expr->type.known() && expr->type != type ? "_to_" + mangled(expr->type) : "";
  std::string parameters;
  std::string arguments;
  for (std::size_t k = 0; k < expr->operands.size(); ++k) {
    const Expr& operand = expr.operand(k);
    const std::string_view comma = k == 0 ? "" : ", ";
    const bool is_pointer = by_address && k == 0;
    const std::string name = printer.type_name(operand->type);
    parameters +=
        fmt::format("{}{}{}{} {}", comma, is_pointer && expr->type.known() ? "const " : "", name,
                    is_pointer ? "*" : "", "abcd"[k]);
    arguments.append(comma).append(is_pointer ? printer.address(operand) : printer.text(operand));
  }
  // Helpers of one stem and types may still differ. Only the first gets the number after its key's.
  const std::string text = filled_in(printer, body, type, expr->type);
  const std::size_t usual = printer.number_of(key) + 1;
  const std::size_t number = printer.number_of(key + parameters + text);
  key += number == usual ? "" : fmt::format("_{}", number);
  printer.helper(key, expr->type, parameters, text);
  return {fmt::format("tr_{}({})", key, arguments)};
}

Code cpu_intrinsic(Printer& printer, const Expr& expr) {
  const auto kind = cpu::intrinsic_of(expr);
  if (!kind) {
    internal_error(fmt::format("a CPU has no intrinsic '{}'", expr->name));
  }
  return Intrinsics(printer, expr).print(*kind);
}

}  // namespace treadle::printing
