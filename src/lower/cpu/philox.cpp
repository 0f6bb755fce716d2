#include "lower/cpu/philox.hpp"

#include <utility>

namespace treadle::cpu {

Exprs philox4x32(VectorBuilder& builder, Exprs counter, Exprs key) {
  constexpr int rounds = 10;
  const Exprs multipliers{integer(0xD2511F53, uint32), integer(0xCD9E8D57, uint32)};
  const Exprs increments{integer(0x9E3779B9, uint32), integer(0xBB67AE85, uint32)};
  for (int round = 0; round < rounds; ++round) {
    Exprs next;
    for (const std::size_t pair : {0U, 1U}) {
      const Expr word = builder.bind(counter[2 - 2 * pair]);
      const Expr& multiplier = multipliers[1 - pair];
      key[pair] = builder.bind(round == 0 ? key[pair] : key[pair] + increments[pair]);
      const Expr high = call("mul_hi", {word, multiplier}, uint32);
      next.push_back(
          binary(Op::bit_xor, binary(Op::bit_xor, high, counter[2 * pair + 1]), key[pair]));
      next.push_back(word * multiplier);
    }
    counter = std::move(next);
  }
  return counter;
}

}  // namespace treadle::cpu
