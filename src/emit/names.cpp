#include "emit/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "emit/parts.hpp"

namespace treadle::printing {
namespace {

using Words = std::unordered_set<std::string_view>;

Words words_of(std::string_view text) {
  Words words;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(' '), text.size());
    words.insert(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

bool is_keyword(std::string_view name) {
  static const Words words = words_of(
      // C and C++
      "alignas alignof and and_eq asm auto bitand bitor break case catch class co_await co_return "
      "co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
      "default delete do dynamic_cast else enum explicit export extern false for friend goto if "
      "inline mutable namespace new noexcept not not_eq nullptr operator or or_eq private "
      "protected public register reinterpret_cast requires restrict return signed sizeof static "
      "static_assert static_cast struct switch template this thread_local throw true try typedef "
      "typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor "
      "xor_eq "
      // Macros of compilers and of the headers that a preamble may bring
      "I assert complex defined errno i386 imaginary linux math_errhandling noreturn stderr stdin "
      "stdout unix "
      // OpenCL and CUDA
      "addrspace_cast constant generic global kernel kernel_exec local pipe read_only read_write "
      "uniform vec_step write_only blockDim blockIdx dim3 gridDim threadIdx warpSize "
      // What generated code calls
      "barrier clz get_global_id get_group_id get_local_id max memcpy min mul_hi popcount printf "
      "rsqrt rsqrtf");
  return words.contains(name);
}

bool is_type(std::string_view name) {
  static const Words words =
      words_of("bool char uchar short ushort int uint long ulong half float double quad");
  return name.ends_with("_t") ||
         words.contains(name.substr(0, name.find_last_not_of("0123468") + 1));
}

bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) {
  return is_lower(c) || is_digit(c) || (c >= 'A' && c <= 'Z') || c == '_';
}

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

bool may_be_macro(std::string_view name) {
  return (name.size() > 2 && std::ranges::none_of(name, is_lower)) ||
         starts_with_any(name, {"CL_", "CLK_", "M_", "cl_", "cles_", "cuda", "pocl_"});
}

bool is_reserved(std::string_view name) {
  return is_keyword(name) || is_type(name) || may_be_macro(name) || is_c_math(name) ||
         (name.ends_with('f') && is_c_math(name.substr(0, name.size() - 1))) ||
         starts_with_any(
             name, {"as_", "atom_", "atomic", "read_image", "vload", "vstore", "write_image"});
}

bool is_library_function(std::string_view name) {
  static const Words words = words_of(
      "abort abs abs_diff add_sat all any bitselect calloc clamp clock cross ctz degrees "
      "distance div dot exit exp10 fract free frexp gamma hadd index isfinite isinf isnan j0 j1 "
      "jn length mad mad24 main malloc memmove memset mix modf mul24 nan norm normalize "
      "pown powr radians rand read rootn rotate select shuffle sign signbit sincos "
      "smoothstep step time upsample write y0 y1 yn");
  return words.contains(name) || starts_with_any(name, {"convert_", "get_", "make_", "native_"});
}

/// The name in ASCII, outside the families that compilers and Treadle keep for themselves.
std::string spelled(std::string_view name) {
  const bool needs_prefix =
      name.empty() || is_digit(name[0]) || name[0] == '_' || name.starts_with("tr_");
  std::string result = needs_prefix ? "v" : "";
  for (const char c : name) {
    if (is_word_character(c)) {
      result += c;
    } else {
      result += fmt::format("x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return result;
}

std::string claim(std::string stem, TakenNames& taken) {
  std::string name = stem + "_";
  for (int number = 0; !taken.insert(name).second; ++number) {
    name = fmt::format("{}_{}_", stem, number);
  }
  return name;
}

bool is_ordinary(std::string_view name) { return spelled(name) == name && !is_reserved(name); }

}  // namespace

std::vector<std::string> safe_names(const Symbols& names, TakenNames taken) {
  std::vector<std::string> result(names.size());
  for (std::size_t k = 0; k < names.size(); ++k) {
    if (is_ordinary(names[k].str()) && taken.insert(names[k].str()).second) {
      result[k] = names[k].str();
    }
  }
  for (std::size_t k = 0; k < names.size(); ++k) {
    if (result[k].empty()) {
      result[k] = claim(spelled(names[k].str()), taken);
    }
  }
  return result;
}

std::string safe_function_name(std::string_view name, TakenNames& taken) {
  if (is_ordinary(name) && !is_library_function(name) && taken.emplace(name).second) {
    return std::string(name);
  }
  return claim(spelled(name), taken);
}

}  // namespace treadle::printing
