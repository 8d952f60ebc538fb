// A lane's place in the launch, and exchanges between the lanes of a wave.
#include <algorithm>

#include "cluster.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln::emulator {
namespace {

constexpr Instruction kPlace{"a lane's place in the launch", kEveryTarget};
constexpr Instruction kClusterRank{"cluster_rank", kHopper};
constexpr Instruction kSyncWave{"sync_wave", kEveryTarget};
constexpr Instruction kShuffle{"shuffle", kEveryTarget};
constexpr Instruction kBallot{"ballot", kEveryTarget};

}  // namespace

Target running_target() { return issue(kPlace).cluster().launch().target; }
int thread_index() { return issue(kPlace).thread; }
int block_index() { return issue(kPlace).block().index; }
int block_count() { return issue(kPlace).cluster().launch().blocks; }
int cluster_rank() { return issue(kClusterRank).block().rank; }

void sync_wave() {
  Lane& lane = issue(kSyncWave);
  if (gather(lane, kSyncWave)) finish(lane);
}

std::uint32_t shuffle(std::uint32_t value, int source_lane) {
  Lane& lane = issue(kShuffle);
  const int size = static_cast<int>(lane.wave->lanes.size());
  if (source_lane < 0 || source_lane >= size) fault("a wave has no lane ", source_lane);
  Operands& operands = lane.wave->operands;
  operands.a[lane.index] = value;
  if (gather(lane, kShuffle)) {
    std::copy_n(operands.a.begin(), size, operands.results.begin());
    finish(lane);
  }
  return static_cast<std::uint32_t>(operands.results[source_lane]);
}

std::uint64_t ballot(bool predicate) {
  Lane& lane = issue(kBallot);
  Operands& operands = lane.wave->operands;
  operands.a[lane.index] = predicate ? 1 : 0;
  if (gather(lane, kBallot)) {
    LaneMask votes = 0;
    for (std::size_t i = 0; i < lane.wave->lanes.size(); ++i) votes |= LaneMask{operands.a[i]} << i;
    operands.results[0] = votes;
    finish(lane);
  }
  return operands.results[0];
}

}  // namespace kiln::emulator
