// Hopper's asynchronous matrix instruction, and the descriptors of its shared operands.
#include <algorithm>
#include <cstring>
#include <utility>

#include "arithmetic.hpp"
#include "cluster.hpp"
#include "kiln/numeric/float8.hpp"
#include "warpgroup.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kWgmma{"wgmma", kHopper};
constexpr Instruction kProductFence{"wgmma_fence", kHopper};
constexpr Instruction kProductCommit{"wgmma_commit_group", kHopper};
constexpr Instruction kProductWait{"wgmma_wait_group", kHopper};

constexpr int kM = WgmmaLayout::kM;
constexpr int kK = WgmmaLayout::kK;
constexpr int kMaxN = WgmmaLayout::kMaxN;
constexpr int kWaves = 4;

// An 8-bit product has two elements in the place of each 16-bit one, in A and B alike. So it is the
// sum of two products, of the low and of the high bytes. This picks one of them, as bf16.
struct Part {
  DataType type;
  int byte;

  DataType wide_type() const { return bytes_of(type) == 1 ? DataType::kBf16 : type; }

  void widen(void* elements, int count) const {
    if (bytes_of(type) != 1) return;
    auto* pair = static_cast<std::uint8_t*>(elements);
    for (int i = 0; i < count; ++i, pair += 2) {
      const float value =
          type == DataType::kE4m3 ? E4m3{pair[byte]}.to_float() : E5m2{pair[byte]}.to_float();
      const auto bits = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(value) >> 16);
      std::memcpy(pair, &bits, sizeof(bits));
    }
  }
};

// An operand in shared memory: `extent` values of m or n by 16 of k.
class SharedOperand {
 public:
  SharedOperand(std::uint64_t descriptor, int extent, bool is_k_major)
      : start_(field(descriptor, 0)),
        leading_bytes_(field(descriptor, 16)),
        stride_bytes_(field(descriptor, 32)),
        extent_(extent),
        is_k_major_(is_k_major),
        is_swizzled_((descriptor & kSwizzle128) != 0) {
    constexpr std::uint64_t kFields = 0x3fff'3fff'3fff;
    if ((descriptor & ~(kFields | kSwizzle128)) != 0) {
      fault("wgmma descriptor 0x", std::hex, descriptor,
            " is not emulated: it needs the 128-byte swizzle or none, and no base offset or "
            "reserved bit");
    }
    if (!is_swizzled_ && !is_k_major) std::swap(leading_bytes_, stride_bytes_);
  }

  // Visits the chunks in the order of [extent][k] if K-major, else of [k][extent].
  template <class Visit>
  void for_each_chunk(Visit visit) const {
    const std::uint32_t rows = is_k_major_ ? extent_ : kK;
    const std::uint32_t chunks = (is_k_major_ ? kK : extent_) / 8;
    for (std::uint32_t row = 0; row < rows; ++row) {
      const std::uint32_t first = start_ + row / 8 * stride_bytes_;
      for (std::uint32_t chunk = 0; chunk < chunks; ++chunk) {
        visit(is_swizzled_ ? swizzled(first + row % 8 * 128 + chunk / 8 * leading_bytes_ +
                                      chunk % 8 * kChunk)
                           : first + row % 8 * kChunk + chunk * leading_bytes_);
      }
    }
  }

  void load(SharedMemory& shared, Part part, float* values) const {
    alignas(64) std::byte elements[kMaxN * kK * 2];
    std::byte* next = elements;
    for_each_chunk([&](std::uint32_t address) {
      std::memcpy(next, shared.at(address), kChunk);
      next += kChunk;
    });
    part.widen(elements, extent_ * kK);
    decode(part.wide_type(), elements, extent_ * kK, values);
  }

 private:
  static constexpr std::uint64_t kSwizzle128 = 1ULL << 62;

  static std::uint32_t field(std::uint64_t descriptor, int first_bit) {
    return (descriptor >> first_bit & 0x3fff) << 4;
  }

  std::uint32_t start_;
  // The descriptor of a transposed operand with no swizzle has these two the other way round.
  std::uint32_t leading_bytes_;  // LBO: between a row's groups of 64 elements, or 8 unswizzled.
  std::uint32_t stride_bytes_;   // SBO: between groups of 8 rows.
  int extent_;
  bool is_k_major_;
  bool is_swizzled_;
};

SharedOperand operand_a(const Wgmma& wgmma) { return {wgmma.a_descriptor, kM, true}; }

SharedOperand operand_b(const Wgmma& wgmma) {
  return {wgmma.b_descriptor, wgmma.n, !wgmma.transposed_b};
}

bool is_same_instruction(const Wgmma& x, const Wgmma& y) {
  const bool same_a = x.a_registers != nullptr
                          ? y.a_registers != nullptr
                          : y.a_registers == nullptr && x.a_descriptor == y.a_descriptor;
  return same_a && x.type == y.type && x.n == y.n && x.b_descriptor == y.b_descriptor &&
         x.transposed_b == y.transposed_b && x.accumulate == y.accumulate;
}

// Calls visit(register, index into [n][m]) for each of a lane's accumulators.
template <class Visit>
void for_each_accumulator(int lane, int n, Visit visit) {
  // Every four registers repeat the first four, eight columns on.
  for (int step = 0; step < n / 8; ++step) {
    for_each_element<WgmmaLayout::d, 4>(
        lane, {1, kM}, [&](int i, int at) { visit(4 * step + i, 8 * step * kM + at); });
  }
}

Warpgroup& warpgroup_of(const Lane& lane) {
  const std::size_t index = lane.thread / Warpgroup::kLanes;
  if (index >= lane.block().warpgroups.size()) fault("wgmma needs a whole warpgroup of 128 lanes");
  return lane.block().warpgroups[index];
}

}  // namespace

void Warpgroup::reset(Actor actor, int reader) {
  actor_ = actor;
  reader_ = reader;
  completed_ = 0;
  waiting_waves_ = 0;
  progress_ = {};
  queue_.clear();
  for (Accumulator& accumulator : accumulators_) accumulator.users = 0;
}

void Warpgroup::fence(const Lane& lane) { progress_[lane.thread % kLanes].is_fenced = true; }

void Warpgroup::commit(const Lane& lane) {
  Progress& progress = progress_[lane.thread % kLanes];
  ++progress.groups;
  progress.is_fenced = false;
}

void Warpgroup::multiply(const Lane& lane, const Wgmma& instruction) {
  const int index = lane.thread % kLanes;
  Progress& progress = progress_[index];
  const std::size_t place = progress.issued++ - completed_;
  if (place == queue_.size()) enqueue(lane, instruction);
  Operation& operation = queue_[place];
  Accumulator& accumulator = accumulators_[operation.accumulator];

  if (!is_same_instruction(operation.instruction, instruction) ||
      operation.group != progress.groups ||
      (!operation.is_first_user && accumulator.registers[index] != instruction.d)) {
    fault("divergent warpgroup: this lane's wgmma differs from that of an earlier lane");
  }
  // Only a wgmma that chains on an accumulator in flight touches no register of the lane's own.
  if (!progress.is_fenced && (operation.is_first_user || instruction.a_registers != nullptr)) {
    fault("no wgmma_fence came before this wgmma since the last commit or wait");
  }
  if (operation.is_first_user) take_registers(accumulator, index, instruction);
  if (instruction.a_registers != nullptr) {
    operation.a_registers[index] = instruction.a_registers;
    std::copy_n(instruction.a_registers, 4, operation.a_values[index].begin());
    lane.wave->loading_operands = false;
  }
}

void Warpgroup::enqueue(const Lane& lane, const Wgmma& instruction) {
  if (instruction.n < 8 || instruction.n > kMaxN || instruction.n % 8 != 0) {
    fault("the n of a wgmma is a multiple of 8 up to 256, not ", instruction.n);
  }
  const bool is_ocp = instruction.type == DataType::kE4m3 || instruction.type == DataType::kE5m2;
  if (bytes_of(instruction.type) != 2 && (!is_ocp || instruction.transposed_b)) {
    fault("no wgmma takes ", instruction.transposed_b ? "transposed " : "",
          name_of(instruction.type));
  }
  const int index = lane.thread % kLanes;
  // Nobody hears of this time before the wait, so a write until then is a race.
  const Access access{lane.wave->clock, actor_, progress_[index].issued, reader_};
  SharedMemory& shared = lane.block().shared;
  const auto read = [&](std::uint32_t address) { shared.read(address, kChunk, access); };
  if (instruction.a_registers == nullptr) operand_a(instruction).for_each_chunk(read);
  operand_b(instruction).for_each_chunk(read);

  Operation& operation = queue_.emplace_back();
  operation.instruction = instruction;
  operation.group = progress_[index].groups;
  operation.accumulator = accumulator_for(index, instruction);
  operation.is_first_user = accumulators_[operation.accumulator].users++ == 0;
  ++lane.cluster().statistics().matrix_instructions;
}

std::size_t Warpgroup::accumulator_for(int lane, const Wgmma& instruction) {
  std::size_t unused = accumulators_.size();
  for (std::size_t i = 0; i < accumulators_.size(); ++i) {
    const Accumulator& other = accumulators_[i];
    if (other.users == 0) {
      unused = i;
      continue;
    }
    const float* registers = other.registers[lane];
    if (registers == instruction.d && other.n == instruction.n) return i;
    if (registers < instruction.d + instruction.n / 2 && instruction.d < registers + other.n / 2) {
      fault("this wgmma's accumulator overlaps one of another shape that is in flight");
    }
  }
  if (unused == accumulators_.size()) accumulators_.emplace_back().values.resize(kMaxN * kM);
  accumulators_[unused].n = instruction.n;
  return unused;
}

void Warpgroup::take_registers(Accumulator& accumulator, int lane, const Wgmma& instruction) {
  float* registers = instruction.d;
  float* values = accumulator.values.data();
  accumulator.registers[lane] = registers;
  if (instruction.accumulate) {
    for_each_accumulator(lane, accumulator.n, [&](int i, int at) { values[at] = registers[i]; });
  }
  for (int i = 0; i < instruction.n / 2; ++i) std::memcpy(registers + i, &kPoison, sizeof(kPoison));
}

void Warpgroup::return_registers(const Accumulator& accumulator) {
  const float* values = accumulator.values.data();
  for (int lane = 0; lane < kLanes; ++lane) {
    float* registers = accumulator.registers[lane];
    std::uint32_t changed = 0;
    for (int i = 0; i < accumulator.n / 2; ++i) {
      changed |= std::bit_cast<std::uint32_t>(registers[i]) ^ kPoison;
    }
    if (changed != 0) {
      fault("lane ", lane, " of the warpgroup wrote the accumulator of a wgmma in flight");
    }
    for_each_accumulator(lane, accumulator.n, [&](int i, int at) { registers[i] = values[at]; });
  }
}

void Warpgroup::wait(Lane& lane, int pending) {
  if (pending < 0) fault("wgmma_wait_group cannot leave ", pending, " groups pending");
  if (waiting_waves_ > 0 && pending != pending_) {
    fault("divergent warpgroup: its waves leave ", pending, " and ", pending_, " groups pending");
  }
  pending_ = pending;
  if (++waiting_waves_ < kWaves) return sleep(lane);

  waiting_waves_ = 0;
  complete_groups(lane.block().shared, pending);
  for (Wave& wave : lane.block().waves.subspan(lane.wave->index / kWaves * kWaves, kWaves)) {
    wave.clock.set(actor_, completed_);
    wave.wake();
  }
  finish(lane);
}

void Warpgroup::complete_groups(SharedMemory& shared, int pending) {
  for (Progress& progress : progress_) {
    if (progress.issued != progress_[0].issued || progress.groups != progress_[0].groups) {
      fault("divergent warpgroup: its lanes have issued different numbers of wgmmas or commits");
    }
    progress.is_fenced = false;
  }
  auto operation = queue_.begin();
  for (; operation != queue_.end() && operation->group < progress_[0].groups - pending;
       ++operation) {
    for (int byte = 0; byte < 2 / bytes_of(operation->instruction.type); ++byte)
      execute(*operation, byte, shared);
    Accumulator& accumulator = accumulators_[operation->accumulator];
    if (--accumulator.users == 0) return_registers(accumulator);
    ++completed_;
  }
  queue_.erase(queue_.begin(), operation);
}

void Warpgroup::execute(const Operation& operation, int byte, SharedMemory& shared) {
  const Wgmma& instruction = operation.instruction;
  const Part part{instruction.type, byte};
  alignas(64) float values[kMaxN * kK];
  alignas(64) float a[kK * kM];
  if (instruction.a_registers != nullptr) {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (std::memcmp(operation.a_registers[lane], operation.a_values[lane].data(), 16) != 0) {
        fault("lane ", lane, " of the warpgroup changed the A registers of a wgmma in flight");
      }
    }
    auto fragments = operation.a_values;
    part.widen(fragments.data(), kM * kK);
    decode_fragments<WgmmaLayout::a, kM, kK, kLanes>(part.wide_type(), fragments.data(), a);
  } else {
    operand_a(instruction).load(shared, part, values);
    for (int k = 0; k < kK; ++k) {
      for (int m = 0; m < kM; ++m) a[k * kM + m] = values[m * kK + k];
    }
  }

  operand_b(instruction).load(shared, part, values);
  compute({.m = kM,
           .n = instruction.n,
           .k = kK,
           .a = a,
           .b = values,
           .b_stride_k = instruction.transposed_b ? instruction.n : 1,
           .b_stride_n = instruction.transposed_b ? 1 : kK,
           .d = accumulators_[operation.accumulator].values.data(),
           .accumulate = instruction.accumulate || byte > 0});
}

void wgmma(const Wgmma& instruction) {
  const Lane& lane = issue(kWgmma);
  warpgroup_of(lane).multiply(lane, instruction);
}

void wgmma_fence() {
  const Lane& lane = issue(kProductFence);
  warpgroup_of(lane).fence(lane);
}

void wgmma_commit_group() {
  const Lane& lane = issue(kProductCommit);
  warpgroup_of(lane).commit(lane);
}

void wgmma_wait_group(int pending) {
  Lane& lane = issue(kProductWait);
  if (gather(lane, kProductWait, pending)) warpgroup_of(lane).wait(lane, pending);
}

}  // namespace kiln::emulator
