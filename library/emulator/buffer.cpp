// AMD's buffer resources, and the loads and stores that they check.
#include "buffer.hpp"

#include <algorithm>
#include <cstring>

#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kMakeResource{"make_buffer_rsrc", kAmd};
constexpr Instruction kBufferLoad{"buffer_load", kAmd};
constexpr Instruction kBufferStore{"buffer_store_b128", kAmd};
constexpr Instruction kBufferAdd{"buffer_atomic_add_f32", kAmd};

// gfx1250 keeps a base of 57 bits and the size right after it. The others have a base of 48 bits, a
// stride, and a word each for the size and the flags.
constexpr int kWideBaseBits = 57;

struct Range {
  std::uint64_t base;
  std::uint64_t bytes;
};

Range range_of(Target target, const std::uint32_t* resource) {
  const std::uint64_t low = std::uint64_t{resource[1]} << 32 | resource[0];
  const std::uint32_t flags = resource[3];
  if (target == Target::kGfx1250) {
    if (flags != 0) fault("the buffer resource is not a raw one: its flags must be 0");
    return {low % (std::uint64_t{1} << kWideBaseBits),
            low >> kWideBaseBits | std::uint64_t{resource[2]} << (64 - kWideBaseBits)};
  }
  const bool rdna = (only(target) & kRdna4) != 0;
  const bool raw = rdna ? flags == 0x31004000 || flags == 0x31027000
                        : flags == 0x00020000 || flags == 0x00027000;
  if (low >> 48 != 0 || !raw) {
    fault("the buffer resource is not a raw one: its stride must be 0, and its flags ",
          rdna ? "0x31004000 or 0x31027000" : "0x00020000 or 0x00027000");
  }
  return {low, resource[2]};
}

Target target_of(const Lane& lane) { return lane.cluster().launch().target; }

void load_words(std::uint32_t* d, int words, const std::uint32_t* resource, std::uint32_t voffset) {
  Lane& lane = issue(kBufferLoad);
  const BufferSpan span = span_of(target_of(lane), resource, voffset, words * sizeof(*d));
  std::fill_n(d, words, 0);
  if (span.bytes != 0) std::memcpy(d, span.data, span.bytes);
  if (target_of(lane) == Target::kGfx950) ++lane.copy_groups;  // vmcnt counts it among the copies.
}

}  // namespace

BufferSpan span_of(Target target, const std::uint32_t* resource, std::uint32_t voffset,
                   std::uint32_t width) {
  const Range range = range_of(target, resource);
  const std::uint64_t left = range.bytes - std::min<std::uint64_t>(voffset, range.bytes);
  const auto bytes = static_cast<std::uint32_t>(std::min<std::uint64_t>(left / 4 * 4, width));
  if (bytes == 0) return {};
  // There the dwords that are in range may be lost too.
  if (bytes < width && target == Target::kGfx1250)
    fault("a buffer access straddles the range's end");
  const std::uint64_t address = range.base + voffset;
  if (address % 4 != 0) fault("misaligned buffer access at offset ", voffset);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a resource holds an integer.
  return {reinterpret_cast<void*>(address), bytes};
}

std::array<std::uint32_t, 4> make_buffer_rsrc(const void* base, std::uint32_t bytes,
                                              std::uint32_t flags) {
  std::uint64_t low = reinterpret_cast<std::uintptr_t>(base);
  if (target_of(issue(kMakeResource)) == Target::kGfx1250) {
    low |= std::uint64_t{bytes} << kWideBaseBits;
    bytes >>= 64 - kWideBaseBits;
  }
  return {static_cast<std::uint32_t>(low), static_cast<std::uint32_t>(low >> 32), bytes, flags};
}

void buffer_load_b128(std::uint32_t* d, const std::uint32_t* resource, std::uint32_t voffset) {
  load_words(d, 4, resource, voffset);
}

void buffer_load_b64(std::uint32_t* d, const std::uint32_t* resource, std::uint32_t voffset) {
  load_words(d, 2, resource, voffset);
}

void buffer_store_b128(const std::uint32_t* data, const std::uint32_t* resource,
                       std::uint32_t voffset) {
  const BufferSpan span = span_of(target_of(issue(kBufferStore)), resource, voffset);
  if (span.bytes != 0) std::memcpy(span.data, data, span.bytes);
}

void buffer_atomic_add_f32(float value, const std::uint32_t* resource, std::uint32_t voffset) {
  const BufferSpan span = span_of(target_of(issue(kBufferAdd)), resource, voffset, sizeof(value));
  if (span.bytes != 0) atomic_add_f32(static_cast<float*>(span.data), value);
}

}  // namespace kiln::emulator
