#include <array>
#include <cstdint>

#include "emit/parts.hpp"
#include "support/format.hpp"

// The counter-based generators of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy
// as 1, 2, 3" (2011), with their constants. The state is in x0, x1, ... and the key in k0, k1, ...

namespace treadle::printing {
namespace {

std::string word_literal(Printer& printer, std::uint64_t value, DType word) {
  return literal(printer, integer(static_cast<std::int64_t>(value), word)).text;
}

std::string philox_rounds(Printer& printer, DType word, int lanes) {
  const bool is_wide = word == uint64;
  const auto constant = [&](std::uint64_t narrow, std::uint64_t wide) {
    return word_literal(printer, is_wide ? wide : narrow, word);
  };
  const std::string high = library_function(printer, "high_product", word);
  const std::string type = printer.type_name(word);
  std::string text = "for (int pass = 0; pass < 10; ++pass) {\n";
  if (lanes == 2) {
    text += fmt::format("  const {0} y = {1}({2}, x0) ^ x1 ^ k0;\n  x1 = {2} * x0;\n  x0 = y;\n",
                        type, high, constant(0xD256D193, 0xD2B74407B1CE6E93));
  } else {
    text += fmt::format(
        "  const {0} y = {1}({3}, x2) ^ x1 ^ k0, z = {1}({2}, x0) ^ x3 ^ k1;\n"
        "  x1 = {3} * x2;\n  x3 = {2} * x0;\n  x0 = y;\n  x2 = z;\n  k1 += {4};\n",
        type, high, constant(0xD2511F53, 0xD2E7470EE14C6C93),
        constant(0xCD9E8D57, 0xCA5A826395121157), constant(0xBB67AE85, 0xBB67AE8584CAA73B));
  }
  return fmt::format("{}\n{}  k0 += {};\n}}\n", printer.unroll_pragma(10), text,
                     constant(0x9E3779B9, 0x9E3779B97F4A7C15));
}

int threefry_rotation(DType word, int lanes, int round, int pair) {
  using Rotations = std::array<int, 16>;
  constexpr Rotations two_narrow{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr Rotations two_wide{16, 42, 12, 31, 16, 32, 24, 21};
  constexpr Rotations four_narrow{10, 26, 11, 21, 13, 27, 23, 5, 6, 20, 17, 11, 25, 10, 18, 20};
  constexpr Rotations four_wide{14, 16, 52, 57, 23, 40, 5, 37, 25, 33, 46, 12, 58, 22, 32, 32};
  const Rotations& narrow = lanes == 2 ? two_narrow : four_narrow;
  const Rotations& wide = lanes == 2 ? two_wide : four_wide;
  const int place = round % 8 * (lanes / 2) + pair;
  return (word == uint64 ? wide : narrow).at(static_cast<std::size_t>(place));
}

std::string threefry_rounds(Printer& printer, DType word, int lanes) {
  std::string text =
      fmt::format("const {} k{} = {}", printer.type_name(word), lanes,
                  word_literal(printer, word == uint64 ? 0x1BD11BDAA9FC1A22 : 0x1BD11BDA, word));
  for (int k = 0; k < lanes; ++k) {
    text += fmt::format(" ^ k{}", k);
  }
  text += ";\n";
  const auto inject_key = [&](int number) {
    for (int k = 0; k < lanes; ++k) {
      text += fmt::format("x{} += k{}; ", k, (number + k) % (lanes + 1));
    }
    text += fmt::format("x{} += {};\n", lanes - 1, number);
  };
  inject_key(0);
  for (int round = 0; round < 20; ++round) {
    for (int pair = 0; pair < lanes / 2; ++pair) {
      const int rotation = threefry_rotation(word, lanes, round, pair);
      text += fmt::format("x{0} += x{1}; x{1} = (x{1} << {2} | x{1} >> {3}) ^ x{0};\n", 2 * pair,
                          (2 * (pair + round) + 1) % lanes, rotation, 8 * word.bytes() - rotation);
    }
    if (round % 4 == 3) {
      inject_key(round / 4 + 1);
    }
  }
  return text;
}

}  // namespace

std::string random_function(Printer& printer, const Expr& call) {
  const std::string& name = call->name.str();
  if (printer.is_defined(name)) {
    return "tr_" + name;
  }
  const DType counter = call.operand(0)->type;
  const DType key = call.operand(1)->type;
  const DType word = counter.element();
  const std::string type = printer.type_name(word);
  std::string body;
  Exprs state;
  for (int k = 0; k < counter.lanes; ++k) {
    body += fmt::format("{} x{} = {};\n", type, k, printer.lane({"counter"}, counter, k).text);
    state.push_back(verbatim(fmt::format("x{}", k), word));
  }
  for (int k = 0; k < key.lanes; ++k) {
    body += fmt::format("{} k{} = {};\n", type, k,
                        key.is_vector() ? printer.lane({"key"}, key, k).text : "key");
  }
  body += name.starts_with("philox") ? philox_rounds(printer, word, counter.lanes)
                                     : threefry_rounds(printer, word, counter.lanes);
  body += fmt::format("return {};", vector_of(printer, counter, state).text);
  return printer.helper(
      name, counter,
      fmt::format("{} counter, {} key", printer.type_name(counter), printer.type_name(key)), body);
}

}  // namespace treadle::printing
