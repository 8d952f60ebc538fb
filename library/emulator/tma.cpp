// Hopper's copy engine: tensor maps, and loads and stores of one box.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "cluster.hpp"
#include "fault.hpp"
#include "kiln/arch/emulator/instructions.hpp"
#include "mbarrier.hpp"

namespace kiln::emulator {
namespace {

using arch::TensorMapSpec;

constexpr Instruction kLoad{"tma_load", kHopper};
constexpr Instruction kPrefetch{"tma_prefetch", kHopper};
constexpr Instruction kStore{"tma_store", kHopper};

constexpr int kRank = TensorMapSpec::kRank;
constexpr std::uint32_t kElementBytes = 2;
constexpr std::uint32_t kMaxBox = 256;
constexpr std::uint32_t kRowBytes = 128;  // The span of the swizzle.
constexpr std::uint32_t kRowElements = kRowBytes / kElementBytes;

// What a TensorMap holds here.
struct EncodedMap {
  static constexpr std::uint64_t kMagic = 0x70616d726f736e74;
  std::uint64_t magic;
  TensorMapSpec spec;
};
static_assert(sizeof(EncodedMap) <= sizeof(arch::TensorMap));

bool driver_accepts(const TensorMapSpec& spec) {
  const auto is_extent = [](std::uint64_t extent) { return extent >= 1 && extent <= 1ULL << 32; };
  const auto is_stride = [](std::uint64_t bytes) {
    return bytes % kChunk == 0 && bytes < 1ULL << 40;
  };
  const auto is_box = [](std::uint32_t size) { return size >= 1 && size <= kMaxBox; };
  return spec.address % kChunk == 0 && std::ranges::all_of(spec.extents, is_extent) &&
         std::ranges::all_of(spec.stride_bytes, is_stride) &&
         std::ranges::all_of(spec.box, is_box) && (!spec.swizzled || spec.box[0] <= kRowElements) &&
         spec.box[0] * kElementBytes % kChunk == 0;
}

bool is_mapped(std::uintptr_t address) {
  static const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  unsigned char resident = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a map holds an integer.
  return mincore(reinterpret_cast<void*>(address / page * page), 1, &resident) == 0;
}

bool reaches_outside(const TensorCopy& copy) {
  for (int dimension = 0; dimension < kRank; ++dimension) {
    const std::int64_t first = copy.coordinates[dimension];
    const auto extent = static_cast<std::int64_t>(copy.map.extents[dimension]);
    if (first < 0 || first + copy.map.box[dimension] > extent) return true;
  }
  return false;
}

TensorCopy describe_copy(const arch::TensorMap& map, const std::int32_t* coordinates,
                         std::uint32_t address) {
  EncodedMap encoded{};
  std::memcpy(static_cast<void*>(&encoded), &map, sizeof(encoded));
  if (encoded.magic != EncodedMap::kMagic) fault("the tensor map was never encoded");
  if (coordinates[0] * kElementBytes % kChunk != 0) {
    fault("a TMA box cannot start at element ", coordinates[0], ": it is no multiple of 16 bytes");
  }
  TensorCopy copy{.map = encoded.spec, .coordinates = {}, .address = address};
  std::copy_n(coordinates, kRank, copy.coordinates.begin());
  return copy;
}

// Where element 0 of the tensor's row lies, unless that row of the box is outside the tensor.
std::optional<std::uint64_t> row_address(const TensorCopy& copy, std::uint32_t row) {
  std::uint64_t address = copy.map.address;
  for (int dimension = 1; dimension < kRank; ++dimension) {
    const auto coordinate = static_cast<std::uint64_t>(std::int64_t{copy.coordinates[dimension]} +
                                                       row % copy.map.box[dimension]);
    if (coordinate >= copy.map.extents[dimension]) return std::nullopt;
    address += coordinate * copy.map.stride_bytes[dimension - 1];
    row /= copy.map.box[dimension];
  }
  return address;
}

// The part of a box's row that lies within the tensor.
struct RowPart {
  std::byte* global = nullptr;
  std::size_t offset = 0;  // In the box's row.
  std::size_t bytes = 0;
};

RowPart inside_part(const TensorCopy& copy, std::uint32_t row) {
  const std::int64_t start = copy.coordinates[0];
  const std::int64_t first = std::max<std::int64_t>(start, 0);
  const std::int64_t end =
      std::min(start + copy.map.box[0], static_cast<std::int64_t>(copy.map.extents[0]));
  const auto address = row_address(copy, row);
  if (!address || first >= end) return {};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a map holds an integer.
  return {reinterpret_cast<std::byte*>(*address + first * kElementBytes),
          static_cast<std::size_t>(first - start) * kElementBytes,
          static_cast<std::size_t>(end - first) * kElementBytes};
}

void check_box(const TensorCopy& copy) {
  if (copy.map.swizzled && copy.map.box[0] != kRowElements)
    fault("only swizzled TMA boxes with rows of 128 bytes are emulated");
  if (copy.address % kRowBytes != 0) {
    fault("misaligned TMA box at shared offset ", copy.address - kSharedBase);
  }
}

std::uint32_t row_bytes(const TensorCopy& copy) { return copy.map.box[0] * kElementBytes; }

std::uint32_t shared_address(const TensorCopy& copy, std::uint32_t row, std::size_t offset) {
  const auto address = static_cast<std::uint32_t>(copy.address + row * row_bytes(copy) + offset);
  return copy.map.swizzled ? swizzled(address) : address;
}

void write_out(const TensorCopy& copy, const Wave& wave) {
  for (std::uint32_t row = 0; row < copy.bytes() / row_bytes(copy); ++row) {
    const RowPart part = inside_part(copy, row);
    for (std::size_t done = 0; done < part.bytes; done += kChunk) {
      const auto address = shared_address(copy, row, part.offset + done);
      std::memcpy(part.global + done, wave.block->shared.read(address, kChunk, wave.access()),
                  std::min<std::size_t>(kChunk, part.bytes - done));
    }
  }
}

}  // namespace

std::uint32_t TensorCopy::bytes() const {
  std::uint64_t total = kElementBytes;
  for (const std::uint32_t size : map.box) total *= size;
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(total, 1U << 31));
}

void TensorCopy::deliver(SharedMemory& shared) const {
  const std::uint32_t rows = bytes() / row_bytes(*this);
  for (std::uint32_t row = 0; row < rows; ++row) {
    std::array<std::byte, kMaxBox * kElementBytes> data;
    std::fill_n(data.begin(), row_bytes(*this), std::byte{});
    const RowPart part = inside_part(*this, row);
    std::copy_n(part.global, part.bytes, data.begin() + part.offset);
    for (std::uint32_t offset = 0; offset < row_bytes(*this); offset += kChunk) {
      std::memcpy(shared.at(shared_address(*this, row, offset)), &data[offset], kChunk);
    }
  }
}

bool encode_tensor_map(arch::TensorMap& map, const TensorMapSpec& spec) {
  if (!driver_accepts(spec)) return false;
  const EncodedMap encoded{EncodedMap::kMagic, spec};
  map = {};
  std::memcpy(&map, &encoded, sizeof(encoded));
  return true;
}

void tma_load(std::uint32_t address, const arch::TensorMap& map, const std::int32_t* coordinates,
              std::uint32_t barrier, std::uint16_t multicast_mask) {
  const Lane& lane = issue(kLoad);
  const TensorCopy copy = describe_copy(map, coordinates, address);
  check_box(copy);
  if (reaches_outside(copy)) {
    if (!is_mapped(copy.map.address)) {
      fault(
          "a TMA box that reaches outside its tensor reads the map's address, which is not mapped");
    }
    for (std::uint32_t row = 0; row < copy.bytes() / row_bytes(copy); ++row) {
      if (!row_address(copy, row)) ++lane.cluster().statistics().filled_rows;
    }
  }
  unsigned ranks = multicast_mask != 0 ? multicast_mask : 1U << lane.block().rank;
  for (; ranks != 0; ranks &= ranks - 1) {
    Block& block = lane.cluster().peer(std::countr_zero(ranks));
    Mbarrier::find(block, barrier, *lane.wave).begin_copy(copy, *lane.wave);
  }
}

void tma_prefetch(const arch::TensorMap& map, const std::int32_t* coordinates) {
  issue(kPrefetch);
  describe_copy(map, coordinates, 0);
}

void tma_store(const arch::TensorMap& map, const std::int32_t* coordinates, std::uint32_t address) {
  Lane& lane = issue(kStore);
  check_box(lane.stores.emplace_back(describe_copy(map, coordinates, address)));
  if (std::any_of(coordinates, coordinates + kRank, [](std::int32_t at) { return at < 0; })) {
    fault("a TMA store cannot start at a negative coordinate");
  }
}

void bulk_commit_group() {
  Lane& lane = issue(kStore);
  lane.committed_stores = std::ssize(lane.stores);
}

void bulk_wait_read() {
  Lane& lane = issue(kStore);
  const auto end = lane.stores.begin() + std::exchange(lane.committed_stores, 0);
  for (auto store = lane.stores.begin(); store != end; ++store) write_out(*store, *lane.wave);
  lane.stores.erase(lane.stores.begin(), end);
}

}  // namespace kiln::emulator
