// The mbarrier instructions. A phase ends when it has all its arrivals and all its bytes.
#include "mbarrier.hpp"

#include <cstring>

#include "cluster.hpp"
#include "fault.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kInit{"mbarrier_init", kHopper};
constexpr Instruction kArrive{"mbarrier_arrive", kHopper};
constexpr Instruction kSend{"st_async", kHopper};
constexpr Instruction kTestPhase{"mbarrier_test_parity", kHopper};
constexpr Instruction kWaitForPhase{"mbarrier_wait_parity", kHopper};
constexpr Instruction kInitFence{"fence_mbarrier_init", kHopper};
constexpr Instruction kProxyFence{"fence_proxy_async", kHopper};

constexpr int kMaxCount = (1 << 20) - 1;  // Of arrivals, and of bytes.

// What an mbarrier's eight bytes of shared memory hold here.
struct Handle {
  static constexpr std::uint32_t kMagic = 0x7261626d;
  std::uint32_t magic;
  std::uint32_t index;  // Into Block::mbarriers.
};

// On an H100 an arrival overtakes such a load, and a TMA copy can then overwrite what it reads.
void check_loads(const Wave& wave) {
  if (wave.loading_operands) {
    fault("an mbarrier arrival does not cover an ldmatrix that no product has used yet");
  }
}

void check_parity(int parity) {
  if (parity != 0 && parity != 1) fault("a parity is 0 or 1, not ", parity);
}

}  // namespace

Mbarrier::Mbarrier(SharedMemory& shared, std::uint32_t address, Actor actor, int count)
    : shared_(&shared), address_(address), actor_(actor), count_(count), pending_arrivals_(count) {}

Mbarrier& Mbarrier::find(Block& block, std::uint32_t address, const Wave& user) {
  Handle handle{};
  std::memcpy(&handle, block.shared.peek(address, sizeof(handle), user.clock), sizeof(handle));
  if (handle.magic != Handle::kMagic || handle.index >= block.mbarriers.size() ||
      block.mbarriers[handle.index].address_ != address) {
    fault("block ", block.index, " has no mbarrier at shared offset ", address - kSharedBase,
          ": it was never initialised, or has been overwritten");
  }
  return block.mbarriers[handle.index];
}

void Mbarrier::arrive(Wave& wave, int expected_bytes) {
  if (pending_arrivals_ == 0) {
    fault("the mbarrier at shared offset ", offset(), " gets more than its ", count_,
          " arrivals in one phase");
  }
  wave.publish(arrivals_);
  pending_bytes_ += expected_bytes;
  --pending_arrivals_;
  make_progress();
}

void Mbarrier::arrive_from_peer(Wave& wave) {
  peers_phases_ = phase_ + 1;
  arrive(wave, 0);
}

void Mbarrier::arrive_after_copies(Lane& lane) {
  for (const AsyncCopy& copy : lane.copies) copy.deliver(*shared_, actor_, phase_ + 1);
  lane.copies.clear();
  arrive(*lane.wave, 0);
}

void Mbarrier::receive(std::uint32_t address, const void* data, const Wave& sender) {
  const Access access{.knows = sender.clock, .actor = actor_, .time = phase_ + 1};
  std::memcpy(shared_->write(address, kChunk, access), data, kChunk);
  pending_bytes_ -= kChunk;
  make_progress();
}

bool Mbarrier::test(Wave& wave, int parity) {
  while (phase_ % 2 == parity && !copies_.empty()) land_copy();
  if (phase_ % 2 == parity) return false;
  inform(wave);
  return true;
}

void Mbarrier::wait(Lane& lane, int parity) {
  if (phase_ % 2 != parity) return inform(*lane.wave);
  waiting_.push_back(&lane);
  make_progress();
  lane.waits_at = {&kWaitForPhase, static_cast<int>(offset())};
  sleep(lane);
  lane.waits_at = {};
}

void Mbarrier::begin_copy(const TensorCopy& copy, const Wave& issuer) {
  shared_->begin_copy(copy.address, copy.bytes(),
                      {.knows = issuer.clock, .actor = actor_, .time = phase_ + 1});
  copies_.push_back(copy);
  make_progress();
}

void Mbarrier::make_progress() {
  end_phase_if_complete();
  while (!waiting_.empty() && !copies_.empty()) land_copy();
}

void Mbarrier::land_copy() {
  copies_.back().deliver(*shared_);
  pending_bytes_ -= copies_.back().bytes();
  copies_.pop_back();
  end_phase_if_complete();
}

void Mbarrier::end_phase_if_complete() {
  if (pending_arrivals_ != 0 || pending_bytes_ != 0) return;
  if (has_copies_in_flight()) {
    fault("the mbarrier at shared offset ", offset(),
          " ends a phase with a copy in flight: it expected too few bytes");
  }
  pending_arrivals_ = count_;
  arrivals_.set(actor_, ++phase_);
  completed_ = arrivals_;
  informed_ = nullptr;
  for (Lane* lane : waiting_) {
    inform(*lane->wave);
    lane->wake();
  }
  waiting_.clear();
}

void Mbarrier::inform(Wave& wave) {
  if (informed_ != &wave) wave.clock.learn(completed_);
  informed_ = &wave;
  awaited_phases_ = phase_;
}

void mbarrier_init(std::uint32_t barrier, int count) {
  const Lane& lane = issue(kInit);
  if (count < 1 || count > kMaxCount) fault("an mbarrier cannot count ", count, " arrivals");
  Block& block = lane.block();
  const Handle handle{Handle::kMagic, static_cast<std::uint32_t>(block.mbarriers.size())};
  std::memcpy(block.shared.write(barrier, sizeof(handle), lane.wave->access()), &handle,
              sizeof(handle));
  const Actor actor = lane.cluster().add_actor("a TMA copy on the mbarrier at offset",
                                               static_cast<int>(barrier - kSharedBase), block);
  block.mbarriers.emplace_back(block.shared, barrier, actor, count);
}

void mbarrier_arrive(std::uint32_t barrier) {
  check_loads(*issue(kArrive).wave);
  mbarrier_arrive_expect_tx(barrier, 0);
}

void mbarrier_arrive_remote(std::uint32_t barrier, int rank) {
  const Lane& lane = issue(kArrive);
  check_loads(*lane.wave);
  Block& block = lane.cluster().peer(rank);
  Mbarrier& found = Mbarrier::find(block, barrier, *lane.wave);
  if (&block == &lane.block()) return found.arrive(*lane.wave, 0);
  found.arrive_from_peer(*lane.wave);
}

void mbarrier_arrive_expect_tx(std::uint32_t barrier, int bytes) {
  const Lane& lane = issue(kArrive);
  if (bytes < 0 || bytes > kMaxCount) fault("an mbarrier cannot expect ", bytes, " bytes");
  Mbarrier::find(lane.block(), barrier, *lane.wave).arrive(*lane.wave, bytes);
}

void cp_async_mbarrier_arrive(std::uint32_t barrier) {
  Lane& lane = issue(kArrive);
  Mbarrier::find(lane.block(), barrier, *lane.wave).arrive_after_copies(lane);
}

void st_async_v4(std::uint32_t address, std::uint32_t barrier, int rank,
                 const std::uint32_t* registers) {
  const Lane& lane = issue(kSend);
  Mbarrier::find(lane.cluster().peer(rank), barrier, *lane.wave)
      .receive(address, registers, *lane.wave);
}

bool mbarrier_test_parity(std::uint32_t barrier, int parity) {
  const Lane& lane = issue(kTestPhase);
  check_parity(parity);
  return Mbarrier::find(lane.block(), barrier, *lane.wave).test(*lane.wave, parity);
}

void mbarrier_wait_parity(std::uint32_t barrier, int parity) {
  Lane& lane = issue(kWaitForPhase);
  check_parity(parity);
  Mbarrier::find(lane.block(), barrier, *lane.wave).wait(lane, parity);
}

void fence_mbarrier_init() { issue(kInitFence); }

void fence_proxy_async() { issue(kProxyFence); }

}  // namespace kiln::emulator
