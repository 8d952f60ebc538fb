// Dropout's random bytes, one at a time and straight from their definition.
#pragma once

#include <cstdint>

#include "kiln/attention.hpp"
#include "kiln/config.hpp"

namespace kiln::reference {

// Those of one head of one sequence.
struct RandomBytes {
  std::uint64_t seed;
  std::uint64_t offset;

  static RandomBytes of(const AttentionArgs& args, int sequence, int head) {
    const Dropout& dropout = args.dropout;
    const std::uint64_t heads_before = std::int64_t{sequence} * args.num_heads_q + head;
    return {dropout.device_seed != nullptr ? *dropout.device_seed : dropout.seed,
            (dropout.device_offset != nullptr ? *dropout.device_offset : dropout.offset) +
                64 * heads_before};
  }

  // Seven rounds of Philox4x32 give sixteen bytes.
  KILN_HOST_DEVICE int at(int query, int key) const {
    constexpr std::uint64_t kWord = 0xffffffff;
    const std::uint64_t start = offset + key % 32 + 32 * (query % 16 / 8);
    std::uint64_t x[4] = {start & kWord, start >> 32, static_cast<std::uint64_t>(query / 32),
                          static_cast<std::uint64_t>(key / 32)};
    for (std::uint64_t round = 0; round < 7; ++round) {
      const std::uint64_t low = x[0] * 0xD2511F53;
      const std::uint64_t high = x[2] * 0xCD9E8D57;
      x[0] = ((high >> 32) ^ x[1] ^ (seed + round * 0x9E3779B9)) & kWord;
      x[2] = ((low >> 32) ^ x[3] ^ ((seed >> 32) + round * 0xBB67AE85)) & kWord;
      x[1] = high & kWord;
      x[3] = low & kWord;
    }
    const int byte = query % 8 + 8 * (query % 32 / 16);
    return static_cast<int>((x[byte / 4] >> (8 * (byte % 4))) & 0xff);
  }
};

}  // namespace kiln::reference
