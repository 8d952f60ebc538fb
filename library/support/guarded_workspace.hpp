// A call's workspace: garbage between guard bands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "kiln/types.hpp"
#include "support/guarded_buffer.hpp"
#include "support/random.hpp"

namespace kiln::test {

class GuardedWorkspace {
 public:
  GuardedWorkspace(std::size_t bytes, std::uint64_t seed)
      : bytes_(bytes), buffer_({ByteRange{0, static_cast<std::int64_t>(bytes)}}, Role::kOutput) {
    Random random(seed);
    for (std::byte& byte : std::span(buffer_.host(), bytes)) {
      byte = static_cast<std::byte>(random.bits());
    }
    buffer_.upload();
  }

  Workspace view() const { return {buffer_.device(), bytes_}; }

  // Empty if the guard bands are whole.
  std::string overrun() {
    buffer_.download();
    std::memset(buffer_.host(), kPoisonByte, bytes_);
    const auto byte = buffer_.first_written();
    return byte ? "the workspace was overrun, at byte " + std::to_string(*byte) : "";
  }

 private:
  std::size_t bytes_;
  GuardedBuffer buffer_;
};

}  // namespace kiln::test
