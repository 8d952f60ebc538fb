// The life of a cluster: setting it up, ordering its waves, and ending it.
#include "cluster.hpp"

#include <algorithm>
#include <exception>
#include <limits>

#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kClusterSync{"cluster_sync", kHopper};
constexpr Instruction kExit{"the end of the kernel", kEveryTarget};

std::string describe_stop(Stop stop) {
  if (stop.operand == Stop::kNoOperand) return stop.instruction->name;
  return join(stop.instruction->name, "(", stop.operand, ")");
}

Stop stop_of(const Lane& lane) {
  return (lane.wave->arrived & lane_bit(lane.index)) != 0 ? lane.wave->stop : lane.waits_at;
}

std::string describe_lane(const Lane& lane) {
  return join("block ", lane.block().index, ", lane ", lane.thread);
}

void count_logged_accesses(Wave& wave) {
  Cluster& cluster = *wave.block->cluster;
  if (!wave.log.empty()) wave.log.drain(cluster.launch().target, cluster.statistics());
}

// What the compiler gives each lane of a kernel that uses setmaxnreg: an equal share of the 512
// registers of a quarter of the multiprocessor, in eights.
int registers_at_launch(int waves) { return std::min(512 / ((waves + 3) / 4) / 8 * 8, 256); }

void check_nothing_in_flight(const Block& block) {
  for (const Mbarrier& barrier : block.mbarriers) {
    if (barrier.has_copies_in_flight()) {
      fault("the block ends with a TMA copy in flight, on the mbarrier at shared offset ",
            barrier.offset());
    }
    if (barrier.has_arrivals_in_flight()) {
      fault(
          "the block has not waited for another block's arrival at the mbarrier at shared offset ",
          barrier.offset());
    }
  }
  if (std::ranges::any_of(block.warpgroups, &Warpgroup::has_work_in_flight)) {
    fault("the block ends with a wgmma in flight");
  }
}

}  // namespace

void report_missing(const Instruction& instruction) {
  if (running_lane == nullptr) fault(instruction.name, " was called outside a kernel");
  fault(name_of(running_lane->cluster().launch().target), " has no ", instruction.name);
}

void report_divergence(const Wave& wave, Stop stop) {
  const bool has_exited = wave.exited != 0;
  const Lane& other = wave.lanes[std::countr_zero(has_exited ? wave.exited : wave.arrived)];
  fault("divergent wave: this lane is at ", describe_stop(stop), ", and lane ", other.thread,
        " at ", describe_stop(stop_of(other)));
}

void finish(Lane& lane) {
  Wave& wave = *lane.wave;
  count_logged_accesses(wave);
  wave.wake();
  if (lane.cluster().turn_is_over()) return lane.cluster().switch_wave(lane);
  wave.runnable &= ~lane_bit(lane.index);
}

std::optional<std::string> Cluster::run(const Launch& launch, int index, std::uint64_t seed) {
  launch_ = &launch;
  std::seed_seq seeds{seed & 0xffffffff, seed >> 32, static_cast<std::uint64_t>(index)};
  random_.seed(seeds);
  prepare(index);
  run_next_lane(host_, *draw_wave());
  running_lane = nullptr;
  if (!fault_ && live_lanes_ > 0) fault_ = describe_deadlock();
  return fault_;
}

void Cluster::prepare(int index) {
  live_lanes_ = static_cast<std::size_t>(launch_->cluster) * launch_->threads;
  if (!stacks_ || stacks_->size() < live_lanes_) stacks_ = std::make_unique<Stacks>(live_lanes_);
  lanes_.resize(live_lanes_);
  waves_.resize(live_lanes_ / chip_of(launch_->target).wave_size);
  blocks_.resize(launch_->cluster);
  actors_.clear();
  synchronizing_.clear();
  sync_clock_ = {};
  statistics_ = {};
  fault_.reset();

  const std::size_t waves = waves_.size() / blocks_.size();
  for (int rank = 0; rank < launch_->cluster; ++rank) {
    Block& block = blocks_[rank];
    block.cluster = this;
    block.rank = rank;
    block.index = index * launch_->cluster + rank;
    block.waves = std::span(waves_).subspan(rank * waves, waves);
    prepare_block(block);
  }
}

void Cluster::prepare_block(Block& block) {
  block.live_lanes = launch_->threads;
  block.barriers = {};
  block.mbarriers.clear();
  block.free_registers = 0;
  block.waiting_for_registers.clear();

  int readers = 0;
  for (Wave& wave : block.waves) {
    wave.block = &block;
    wave.index = readers++;
    prepare_wave(wave);
  }
  const bool has_wgmma = (only(launch_->target) & kHopper) != 0;
  block.warpgroups.resize(has_wgmma ? launch_->threads / Warpgroup::kLanes : 0);
  for (int i = 0; Warpgroup& warpgroup : block.warpgroups) {
    warpgroup.reset(add_actor("a wgmma of warpgroup", i++, block), readers++);
  }
  block.shared.reset(launch_->shared_bytes, readers);
}

void Cluster::prepare_wave(Wave& wave) {
  const int size = chip_of(launch_->target).wave_size;
  const int first_lane = wave.block->rank * launch_->threads + wave.index * size;
  wave.lanes = std::span(lanes_).subspan(first_lane, size);
  wave.all = ~LaneMask{0} >> (kMaxWaveSize - size);
  wave.exited = 0;
  wave.wake();
  // Weights far apart let some waves run as far ahead as the barriers allow.
  wave.eagerness = 1U << (random_() % 3 * 5);
  wave.registers = registers_at_launch(static_cast<int>(wave.block->waves.size()));
  wave.loading_operands = false;
  wave.actor = add_actor("wave", wave.index, *wave.block);
  wave.clock = {};
  wave.clock.set(wave.actor, 1);
  wave.log.clear();
  wave.tdm_copies.clear();

  for (int i = 0; i < size; ++i) {
    Lane& lane = wave.lanes[i];
    lane.wave = &wave;
    lane.target = only(launch_->target);
    lane.index = i;
    lane.thread = wave.index * size + i;
    lane.copy_groups = 0;
    lane.copies.clear();
    lane.stores.clear();
    lane.committed_stores = 0;
    lane.waits_at = {};
    lane.fiber.start((*stacks_)[first_lane + i], lane_main);
  }
}

void Cluster::lane_main() {
  Lane& lane = *running_lane;
  Cluster& cluster = lane.cluster();
  try {
    cluster.launch_->body(cluster.launch_->params);
    cluster.retire(lane);
  } catch (const std::exception& error) {
    cluster.fault_ = join(describe_lane(*running_lane), ": ", error.what());
  }
  if (cluster.fault_) lane.fiber.switch_to(cluster.host_);
  sleep(lane);
}

void Cluster::retire(Lane& lane) {
  Wave& wave = *lane.wave;
  lane.waits_at = {&kExit};
  if (wave.arrived != 0) report_divergence(wave, lane.waits_at);
  if (!lane.copies.empty() || !lane.stores.empty() || !wave.tdm_copies.empty()) {
    fault("the lane ends with a copy in flight");
  }
  wave.exited |= lane_bit(lane.index);
  if (wave.exited == wave.all) {
    count_logged_accesses(wave);
    wave.publish(sync_clock_);
  }
  if (--wave.block->live_lanes == 0) check_nothing_in_flight(*wave.block);
  --live_lanes_;
  end_sync_if_complete();
}

Block& Cluster::peer(int rank) {
  if (rank < 0 || rank >= launch_->cluster) {
    fault("a cluster of ", launch_->cluster, " has no block of rank ", rank);
  }
  Block& block = blocks_[rank];
  if (block.live_lanes == 0) fault("remote access to block ", block.index, ", which has exited");
  return block;
}

Actor Cluster::add_actor(const char* kind, int number, const Block& block) {
  if (actors_.size() > std::numeric_limits<Actor>::max()) fault("too many calls of mbarrier_init");
  actors_.push_back({kind, number, block.index});
  return static_cast<Actor>(actors_.size() - 1);
}

std::string Cluster::describe(Actor actor) const {
  const ActorName& name = actors_[actor];
  return join(name.kind, " ", name.number, " of block ", name.block);
}

void Cluster::synchronize(Lane& lane) {
  lane.wave->publish(sync_clock_);
  synchronizing_.push_back(&lane);
  end_sync_if_complete();
  lane.waits_at = {&kClusterSync};
  sleep(lane);
  lane.waits_at = {};
}

void cluster_sync() {
  Lane& lane = issue(kClusterSync);
  lane.cluster().synchronize(lane);
}

void Cluster::end_sync_if_complete() {
  if (synchronizing_.size() != live_lanes_) return;
  for (Wave& wave : waves_) wave.clock.learn(sync_clock_);
  for (const Lane* lane : synchronizing_) lane->wake();
  synchronizing_.clear();
}

void Cluster::switch_wave(Lane& lane) {
  if (lane.wave->arrived == lane.wave->all) count_logged_accesses(*lane.wave);
  Wave* next = draw_wave();
  if (next == nullptr) return lane.fiber.switch_to(host_);
  run_next_lane(lane.fiber, *next);
}

Wave* Cluster::draw_wave() {
  const auto weight = [](const Wave& wave) { return wave.runnable != 0 ? wave.eagerness : 0; };
  unsigned total = 0;
  for (const Wave& wave : waves_) total += weight(wave);
  if (total == 0) return nullptr;

  turn_ = 1 << (random_() % 12);
  auto ticket = random_() % total;
  Wave* wave = waves_.data();
  for (; ticket >= weight(*wave); ++wave) ticket -= weight(*wave);
  return wave;
}

// Names the first lane that waits, then lists every run of lanes that are in the same place.
std::string Cluster::describe_deadlock() const {
  const auto waits = [](const Lane& lane) { return lane.waits_at.instruction != &kExit; };
  std::string text = join(describe_lane(*std::ranges::find_if(lanes_, waits)), ": deadlock");
  for (auto first = lanes_.begin(); first != lanes_.end();) {
    const auto end = std::find_if(first, lanes_.end(), [&](const Lane& lane) {
      return &lane.block() != &first->block() || stop_of(lane) != stop_of(*first);
    });
    text += join("; block ", first->block().index, " has lanes ", first->thread, "-",
                 (end - 1)->thread, " at ", describe_stop(stop_of(*first)));
    first = end;
  }
  return text;
}

}  // namespace kiln::emulator
