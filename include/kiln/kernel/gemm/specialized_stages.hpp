// The parameters and the shared memory of GEMM's warp-specialised pipeline.
#pragma once

#include <cstdint>

#include "kiln/arch/tensor_map.hpp"
#include "kiln/gemm_instances.hpp"
#include "kiln/kernel/gemm/dense_tiles.hpp"
#include "kiln/kernel/gemm/params.hpp"
#include "kiln/kernel/gemm/scheduler.hpp"
#include "kiln/kernel/gemm/specialized_widths.hpp"
#include "kiln/numeric/divisor.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/mailbox.hpp"
#include "kiln/tile/mx_quad.hpp"
#include "kiln/tile/stage_ring.hpp"

namespace kiln {

// A cluster is parts × sharers blocks. Sharers have adjacent tiles, and so the same tokens or the
// same weights. Parts have different steps of the same tile, which is then their only one.
struct GemmCluster {
  int sharers = 1;  // 1 or 2.
  Divisor parts{1};

  // Of a block, by its index in the launch.
  KILN_DEVICE int sharer(int block) const { return block & (sharers - 1); }
  KILN_DEVICE int index(int block) const { return parts.quotient(block >> (sharers - 1)); }
  KILN_DEVICE int part(int block) const {
    return (block >> (sharers - 1)) - index(block) * parts.value();
  }
  KILN_HOST_DEVICE int blocks() const { return sharers * parts.value(); }
  KILN_DEVICE int rank(int part, int sharer) const { return part * sharers + sharer; }
};

// The copy engine takes nearly 3 ns for each row that it fills with zeros, far more than to load
// one. So the box that would reach past a dense call's last row has a map of its own.
struct EndBox {
  int first_row = -1;
  int rows = 0;
};

struct SpecializedGemmParams {
  arch::TensorMap w;
  arch::TensorMap w_scales;  // Of an MX weight.
  arch::TensorMap a;         // Unless its rows are gathered.
  arch::TensorMap a_end;     // The same with a box of end_box.rows, if that has any.
  arch::TensorMap c;         // Unless its rows are routed.
  GemmParams call;
  GemmOrder order;
  DenseTiles dense;  // None, unless the call is dense.
  GemmCluster cluster;
  Divisor box_rows;  // Of A's map.
  EndBox end_box;
  bool streams_weights;  // No other tile is likely to want them from L2.
};

// A block's share of a tile. With no rows, it only loads weights for its sharer.
struct GemmJob {
  int group;
  int first_row;
  int rows;
  int first_column;  // Of C.

  KILN_DEVICE static GemmJob last() { return {0, 0, -1, 0}; }
  KILN_DEVICE bool ends_kernel() const { return rows < 0; }
  KILN_DEVICE RowTile row_tile() const { return {first_row, rows, group}; }
};

// A ring of steps, a mailbox for the next job, a table of what the epilogue needs to know about the
// job's tokens and channels, and in what is left a room for each group's results.
//
// A step's slabs of W lie as [vector][channel], which is the packed order with the stripes
// interleaved, and needs no swizzle. Its tokens follow, with the swizzle, in panels that have 128
// bytes of each row. A slab's MX scales lie apart, in words: [quad of blocks][channel].
template <class Instance>
class GemmStages {
  static constexpr GemmConfig kConfig = Instance::kConfig;

 public:
  using Arch = typename Instance::Arch;
  using Element = ElementOf<kConfig.a_dtype>;
  using Weight = ElementOf<kConfig.w_dtype>;
  static constexpr bool kMx = kConfig.mx;
  static constexpr bool kRouted = kConfig.routed == Feature::kOn;
  static constexpr bool kMayBeGated = kConfig.gated != Feature::kOff;
  static constexpr bool kBlockScales = kConfig.block_scales == Feature::kOn;

  static constexpr int kTokens = kConfig.block_m;
  static constexpr int kWidthStep = width_step(kConfig);
  static constexpr int kChannels = kConfig.block_n;
  static constexpr int kGroupWaves = Arch::kGroupThreads / Arch::kWaveSize;
  static constexpr int kAllGroups = kConfig.waves / kGroupWaves;
  static constexpr int kSlabChannels = Arch::kGroupRows;
  static constexpr int kAllSlabs = kChannels / kSlabChannels;
  // A team's groups divide the slabs. Teams divide each step's columns, and the first one stores.
  static constexpr int kGroups = min_of(kAllGroups, kMayBeGated ? kAllSlabs / 2 : kAllSlabs);
  static constexpr int kTeams = kAllGroups / kGroups;
  static constexpr int kSlabs = kAllSlabs / kGroups;  // Of a group.
  static constexpr int kChunkTokens = 16;             // What the epilogue takes at a time.
  static constexpr int kChunks = kTokens / kChunkTokens;
  static constexpr int kGatherers = 2 * Arch::kWaveSize;

  // Whether A has a loading thread of its own. Block scales take that thread's wave, and low tiles
  // of MX weights start sooner if their boxes come strictly in the order of the steps.
  static constexpr bool kLoadsApart = !kBlockScales && !(kMx && kTokens <= 64);

  static constexpr int kRowBytes = 128;
  static constexpr int kStepColumns = kConfig.block_k;
  static constexpr int kPanels = kStepColumns * sizeof(Element) / kRowBytes;
  static constexpr int kPanelBytes = kTokens * kRowBytes;
  static constexpr int kWeightBits = bits_of(kConfig.w_dtype);
  static constexpr int kVectorBytes = kWeightBits == 6 ? 24 : 16;  // Of W.
  static constexpr int kStepVectors = kStepColumns * kWeightBits / 8 / kVectorBytes;
  static constexpr int kStripeRows = 16;
  static constexpr int kSlabBytes = kSlabChannels * kStepVectors * kVectorBytes;
  static constexpr int kQuadColumns = kMxQuadBlocks * kMxBlock;
  static constexpr int kStepQuads = kStepColumns / kQuadColumns;
  static constexpr int kSlabScaleBytes = kMx ? kSlabChannels * kStepColumns / kMxBlock : 0;
  static constexpr int kStepBytes = kAllSlabs * kSlabBytes + kPanels * kPanelBytes;
  static constexpr int kRingSteps = kConfig.stages;
  static constexpr int kRingBytes = kRingSteps * (kStepBytes + kAllSlabs * kSlabScaleBytes);
  static_assert(kMx || (kTeams == 1 && (kPanels == 1 || sizeof(Element) == 2)));
  static_assert(!kMayBeGated || kSlabs == 2, "a group needs a slab of gates and one of ups");

  using Ring = StageRing<Arch, kConfig.stages, WrappedPlace>;
  using JobBox = Mailbox<Arch, GemmJob>;
  using TableRing = StageRing<Arch, 1>;

  // The table's arrays of words. The last two are for routed rows.
  static constexpr int kChannelScales = 0;
  static constexpr int kChannelBiases = kChannelScales + 4 * kChannels;
  static constexpr int kTokenScales = kChannelBiases + 4 * kChannels;
  static constexpr int kRouteWeights = kTokenScales + 4 * kTokens;
  static constexpr int kOutputRows = kRouteWeights + 4 * kTokens;

 private:
  static constexpr int kRoomOffset = round_up(kRingBytes, 1024);  // For the swizzle.
  static constexpr int kTableBytes = kRouted ? kOutputRows + 4 * kTokens : kRouteWeights;
  static constexpr int kStepScaleBytes = kBlockScales ? 4 * kTokens + sizeof(Vector) : 0;
  static constexpr int kControlBytes = kTableBytes + kConfig.stages * kStepScaleBytes +
                                       JobBox::kBytes + TableRing::kBarrierBytes +
                                       Ring::kBarrierBytes + Arch::kBarrierBytes;
  // The SM has 1 KB more than one block may, and keeps that much of each block's share.
  static constexpr int kBudget = (Arch::kMaxSharedBytes + 1024) / kConfig.blocks_per_cu - 1024;
  static constexpr int kSpareChunks =
      (kBudget - kRoomOffset - kControlBytes) / (kGroups * kChunkTokens * kRowBytes);
  static_assert(kSpareChunks > 0, "the stages do not fit: lower block_m, block_n or stages");

 public:
  static constexpr int kRoomChunks = ceil_div(kChunks, ceil_div(kChunks, kSpareChunks));
  static constexpr int kRoomBytes = kRoomChunks * kChunkTokens * kRowBytes;
  static constexpr int kBytes = kRoomOffset + kGroups * kRoomBytes + kControlBytes;

  KILN_DEVICE static Ring ring() { return Ring(at(kRingOffset)); }
  KILN_DEVICE static JobBox jobs() { return JobBox(at(kJobOffset)); }
  KILN_DEVICE static TableRing table_ring() { return TableRing(at(kTableRingOffset)); }
  KILN_DEVICE static std::uint32_t parts_barrier() { return at(kRingOffset + Ring::kBarrierBytes); }

  KILN_DEVICE static std::uint32_t slab(std::uint32_t stage, int index) {
    return at(0) + stage * kStepBytes + index * kSlabBytes;
  }
  KILN_DEVICE static std::uint32_t tokens(std::uint32_t stage) { return slab(stage, kAllSlabs); }
  // From a token's first byte in a step to a later one.
  KILN_DEVICE static constexpr int token_offset(int byte) {
    return byte / kRowBytes * kPanelBytes + byte % kRowBytes;
  }
  KILN_DEVICE static std::uint32_t mx_scales(std::uint32_t stage, int slab) {
    return at(kConfig.stages * kStepBytes) + (stage * kAllSlabs + slab) * kSlabScaleBytes;
  }
  // One for each token, and then one for each slab.
  KILN_DEVICE static std::uint32_t step_scale(std::uint32_t stage, int index) {
    return at(kScaleOffset) + stage * kStepScaleBytes + 4 * index;
  }
  KILN_DEVICE static std::uint32_t table(int array, int index) {
    return at(kTableOffset) + array + 4 * index;
  }
  KILN_DEVICE static std::uint32_t room(int group) { return at(kRoomOffset) + group * kRoomBytes; }

  KILN_HOST_DEVICE static bool gathers_rows(const GemmParams& call) {
    return kRouted && !call.routed.a_is_sorted;
  }
  KILN_DEVICE static bool is_gated(const GemmParams& call) {
    return kMayBeGated && call.is_gated();
  }
  KILN_DEVICE static int first_channel(const GemmParams& call, const GemmJob& job, int slab) {
    if (!is_gated(call)) return job.first_column + slab * kSlabChannels;
    return job.first_column + slab / 2 * kSlabChannels + slab % 2 * (call.weight.n / 2);
  }

  // By one thread.
  KILN_DEVICE static void init(const SpecializedGemmParams& params) {
    constexpr int kConsumerWaves = kAllGroups * kGroupWaves;
    // Beside the thread that loads W are two waves that gather, or else any thread that loads A.
    const bool gathers = gathers_rows(params.call) || kBlockScales;
    const int loaders = !gathers && kLoadsApart ? 2 : 1;
    const int gatherers = gathers ? kGatherers : 0;
    ring().init(kConsumerWaves * params.cluster.sharers, loaders + gatherers);
    jobs().init(kConsumerWaves + loaders + gatherers / Arch::kWaveSize);
    table_ring().init(kGroups * kGroupWaves);
    Arch::init_barrier(parts_barrier(), 1);
    Arch::publish_barriers();
  }

 private:
  static constexpr int kTableOffset = kBytes - kControlBytes;
  static constexpr int kScaleOffset = kTableOffset + kTableBytes;
  static constexpr int kJobOffset = kScaleOffset + kConfig.stages * kStepScaleBytes;
  static constexpr int kTableRingOffset = kJobOffset + JobBox::kBytes;
  static constexpr int kRingOffset = kTableRingOffset + TableRing::kBarrierBytes;

  KILN_DEVICE static std::uint32_t at(int offset) { return Arch::shared_base() + offset; }
};

// Where a block stands in its cluster, and which steps are its own: at least one.
template <class Stages>
struct GemmSeat {
  using Arch = typename Stages::Arch;

  int sharer;
  int part;
  int first_sharer;  // Its rank.
  StepRange steps;

  KILN_DEVICE explicit GemmSeat(const SpecializedGemmParams& params)
      : sharer(params.cluster.sharer(Arch::block_index())),
        part(params.cluster.part(Arch::block_index())),
        first_sharer(params.cluster.rank(part, 0)),
        steps(StepRange::of<Stages::kStepColumns>(params.call.weight.k, part,
                                                  params.cluster.parts)) {}
};

}  // namespace kiln
