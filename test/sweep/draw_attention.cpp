// Draws valid attention calls. Each option is drawn apart from the others, so that all are crossed.
#include "sweep/draw_attention.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <vector>

#include "kiln/reference/format.hpp"
#include "support/switches.hpp"
#include "sweep/draw_serving.hpp"

namespace kiln::test {
namespace {

// The largest head size that the build has for a type, or 0.
int widest_head(DataType type) {
  int widest = 0;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    const ForwardConfig& config = instance.config;
    if (config.dtype == type)
      widest = std::max(widest, std::min(config.head_dim_qk, config.head_dim_v));
  }
  return widest;
}

class Drawer {
 public:
  Drawer(Random& random, int max_length, const ForwardInstance* aim)
      : random_(random), max_length_(max_length), aim_(aim) {}

  AttentionCase draw() {
    draw_types();
    c_.mode = random_.pick({Mode::kBatch, Mode::kGroup});
    c_.lse = !random_.one_in(3);
    c_.workspace = random_.one_in(2);
    c_.pipeline = aim_ == nullptr && random_.one_in(8) ? Pipeline::kV2 : Pipeline::kAuto;
    c_.seed = random_.between(0, 9999);
    draw_sizes();
    draw_mask();
    draw_layouts();
    if (random_.one_in(3)) draw_sinks();
    if (!random_.one_in(4)) draw_options(random_.pick({2, 4}));
    if (aim_ != nullptr) c_ = suited(c_, aim_->config);
    draw_values();
    const bool takes_all = aim_ == nullptr || aim_->config.general || aim_->config.decode;
    if (takes_all && random_.one_in(2)) add_awkwardness();
    draw_serving(random_, aim_, c_);
    tame_merged_scores(c_);
    return c_;
  }

 private:
  void draw_types() {
    using enum DataType;
    c_.dtype = random_.pick({kFp16, kBf16});
    if (random_.one_in(3))
      c_.dtype = random_.pick({kFp32, kFp32, kE4m3, kE4m3, kE5m2, kE4m3Fnuz, kE5m2Fnuz});
    if (aim_ != nullptr) c_.dtype = aim_->config.dtype;
    widest_head_ = widest_head(c_.dtype);
    if (widest_head_ == 0) return draw_types();
    if (bytes_of(c_.dtype) > 1) return;
    if (!random_.one_in(4)) c_.out_dtype = random_.pick({kBf16, kBf16, kFp32});
    for (Factors* descale : {&c_.q_descale, &c_.k_descale, &c_.v_descale}) {
      descale->per = random_.pick({Per::kNone, Per::kTensor, Per::kHead, Per::kSequence});
      if (random_.one_in(3)) descale->magnitude = random_.pick({0.01F, 5.F, 300.F, -1.F, 0.F});
    }
  }

  // The elements that the fastest kernels read at once.
  int vector() const { return bytes_of(c_.dtype) == 1 ? 16 : 8; }

  // Zero, tiny, next to a multiple of a tile's size, or anything.
  int length() {
    if (random_.one_in(16)) return 0;
    const int limit = random_.one_in(2) ? max_length_ : (max_length_ + 3) / 4;
    if (random_.one_in(6)) return random_.between(1, std::min(limit, 8));
    const int any = random_.between(1, limit);
    const int tile = random_.pick({16, 64, 128});
    if (random_.one_in(2)) return any;
    return std::clamp((any + tile / 2) / tile * tile + random_.between(-1, 1), 1, max_length_);
  }

  Side side() {
    using enum LengthForm;
    Side side{.lengths = {length()}, .form = random_.pick({kImplied, kLengths, kCumulative})};
    const bool group = c_.mode == Mode::kGroup;
    while ((group || side.form != kImplied) && std::ssize(side.lengths) < std::min(c_.batch, 5)) {
      side.lengths.push_back(length());
    }
    if (side.form != kImplied) side.padding = random_.pick({0, 1, 7, 130});
    if (group) side.first_row = random_.pick({0, 0, 1, 67});
    if (group) side.slack = random_.pick({0, 0, 1, 200});
    return side;
  }

  int head_dim() {
    if (random_.one_in(16)) return 8 * random_.between(1, widest_head_ / 8);
    const int size = random_.one_in(3) ? vector() * random_.between(1, 256 / vector())
                                       : random_.pick({32, 64, 64, 64, 96, 128, 128, 192, 256});
    return std::min(size, widest_head_);
  }

  void draw_sizes() {
    c_.batch = random_.one_in(64) ? 0 : random_.pick({1, 2, 2, 3, 4, 5, 40});
    c_.queries = side();
    c_.keys = side();
    if (random_.one_in(4) && c_.keys.form != LengthForm::kImplied) {
      c_.keys.lengths = c_.queries.lengths;
    }
    if (c_.mode == Mode::kGroup && random_.one_in(4)) c_.keys.slack = kUnknownLength;
    c_.head_dim_qk = head_dim();
    c_.head_dim_v = random_.one_in(3) ? head_dim() : c_.head_dim_qk;
    c_.num_heads_kv = random_.pick({1, 2, 3, 5});
    c_.head_ratio = random_.pick({1, 1, 2, 3, 8});
    // Long sequences come in few heads and short ones in many, so that calls cost about the same.
    const int longest =
        std::max({std::ranges::max(c_.queries.lengths), std::ranges::max(c_.keys.lengths), 64});
    const int budget = std::max(4 * max_length_ / longest, 1);
    while (c_.batch * c_.num_heads_kv * c_.head_ratio > budget) {
      int& count = *random_.pick({&c_.batch, &c_.num_heads_kv, &c_.head_ratio});
      count = (count + 1) / 2;
    }
  }

  void draw_mask() {
    using enum Mask::Alignment;
    const auto bound = [&] { return random_.pick({-1, 0, length(), length(), 0x7fffffff}); };
    const Mask::Alignment alignment = random_.pick({kBottomRight, kTopLeft});
    c_.mask = random_.pick({Mask{.alignment = alignment}, Mask::causal(alignment),
                            Mask{.left = bound(), .right = bound(), .alignment = alignment}});
  }

  Layout layout(bool input) {
    using enum Order;
    Layout layout{.order = random_.pick({kBhsd, kBshd, kBshd, kSbhd, kHbsd})};
    for (Axis* axis : {&layout.batch, &layout.head, &layout.row}) {
      if (random_.one_in(4)) axis->gap = random_.pick({1, 3, 8}) * vector();
      if (input && axis != &layout.row && random_.one_in(12)) axis->step = Step::kBroadcast;
    }
    return layout;
  }

  void draw_layouts() {
    for (Input* input : {&c_.q, &c_.k, &c_.v}) input->layout = layout(true);
    c_.o = layout(false);
    if (!c_.lse || random_.one_in(2)) return;
    c_.lse_layout = {.order = random_.pick({Order::kBhsd, Order::kHbsd}),
                     .offset = random_.between(0, 3),
                     .batch = {.gap = random_.between(0, 5)},
                     .head = {.gap = random_.between(0, 5)}};
  }

  void draw_sinks() {
    if (random_.one_in(2)) c_.mask.sink_tokens = random_.pick({1, 4, length(), 0x7fffffff});
    if (random_.one_in(2)) c_.sink_logits = {Per::kHead, random_.pick({1.F, 8.F, -8.F, 100.F})};
  }

  void draw_options(int rarity) {
    if (random_.one_in(rarity)) {
      c_.soft_cap = {random_.pick({0.1F, 2.F, 30.F, 1e6F}),
                     random_.pick({SoftCap::Kind::kTanh, SoftCap::Kind::kSoftsign})};
    }
    if (random_.one_in(rarity)) draw_bias();
    if (random_.one_in(rarity)) {
      c_.alibi = {random_.pick({Per::kHead, Per::kSequence}),
                  random_.pick({1.F, 0.1F, 0.004F, -0.03F})};
    }
    if (random_.one_in(rarity)) draw_dropout();
    if (random_.one_in(rarity + 1))
      c_.skip_up_to = random_.pick({1, length(), c_.queries.lengths.back()});
  }

  // Any stride will do for a bias, and rows at multiples of four elements take another path.
  void draw_bias() {
    using enum Distribution;
    Bias& bias = c_.bias = {.on = true, .layout = layout(true)};
    const int width = std::ranges::max(c_.keys.lengths) + c_.keys.padding;
    if (random_.one_in(2)) {
      const bool heads_inside =
          bias.layout.order == Order::kBshd || bias.layout.order == Order::kSbhd;
      (heads_inside ? bias.layout.head : bias.layout.row).gap = -width & 3;
    }
    if (random_.one_in(6)) bias.layout.offset = random_.between(1, 7);
    if (random_.one_in(6)) bias.layout.row.step = random_.pick({Step::kBroadcast, Step::kBackward});
    if (random_.one_in(3)) {
      bias.values = {random_.pick({kNormal, kOutliers, kRamp}), random_.pick({0.05F, -1.F, 8.F})};
    }
    if (random_.one_in(2)) {
      using enum Holes;
      bias.holes = random_.pick({kRows, kFirstKeys, kLastKeys, kScattered});
      bias.finite_holes = random_.one_in(3);
    }
  }

  void draw_dropout() {
    c_.dropout = {.probability = random_.pick({0.1F, 0.2F, 0.5F, 0.95F}),
                  .seed = random_.bits(),
                  .offset = random_.pick<std::uint64_t>({0, 0xffffffe0, random_.bits()}),
                  .device_seed = random_.one_in(3),
                  .device_offset = random_.one_in(3),
                  .store = random_.one_in(2)};
    if (!c_.dropout.store) return;
    c_.dropout.layout = layout(false);
    c_.dropout.layout.offset = random_.between(0, 3);
  }

  void draw_values() {
    using enum Distribution;
    const float largest = reference::format_of(c_.dtype).largest;
    const bool narrow = largest < 1e5F;
    const float small = bytes_of(c_.dtype) == 1 ? 0.004F : 1e-6F;
    // Dropout's gain must not lift the true answer past fp16's range.
    const float largest_v = c_.dropout.probability == 0 ? largest : largest / 2048;
    if (random_.one_in(3)) c_.scale = random_.pick({1.F, 0.25F, 0.01F, 1e-6F});
    for (const auto& [input, huge, tiny] :
         {std::tuple{&c_.q, narrow ? largest : 1e12F, narrow ? small : 1e-15F},
          std::tuple{&c_.k, narrow ? largest : 1e12F, narrow ? small : 1e-15F},
          std::tuple{&c_.v, narrow ? largest_v : 1e30F, narrow ? small : 1e-30F}}) {
      if (!random_.one_in(4)) continue;
      input->values = {random_.pick({kNormal, kConstant, kPositive, kEdge, kOutliers, kRamp}),
                       random_.pick({1.F, -1.F, 8.F, 0.02F, -0.02F, 0.F, huge, tiny})};
    }
  }

  // The build may have no wider instance for the cache's type that a decode instance brings along.
  int awkward_head_dim() {
    const bool decodes = aim_ != nullptr && aim_->config.decode;
    return random_.between(1,
                           std::min(widest_head_, decodes ? aim_->config.head_dim_v : kMaxHeadDim));
  }

  // One or more of the things that only a general instance takes.
  void add_awkwardness() {
    Layout& input = random_.pick({&c_.q, &c_.k, &c_.v})->layout;
    Layout& any = random_.one_in(4) ? c_.o : input;
    const auto axis_of = [&](Layout& layout) -> Axis& {
      return *random_.pick({&layout.batch, &layout.head, &layout.row});
    };
    switch (random_.between(0, 8)) {
      case 0: any.offset = random_.between(1, 7); break;
      case 1: axis_of(any).gap = random_.between(1, 8); break;
      case 2: axis_of(input).step = Step::kBackward; break;
      case 3: input.row = random_.pick({Axis{.gap = -8}, Axis{.step = Step::kBroadcast}}); break;
      case 4: c_.head_dim_qk = awkward_head_dim(); break;
      case 5: c_.head_dim_v = awkward_head_dim(); break;
      case 6: c_.scale = random_.pick({0.F, -0.125F, -1.F}); break;
      default: c_.v_layout = kiln::Layout::kColumnMajor;
    }
    if (random_.one_in(2)) add_awkwardness();
  }

  Random& random_;
  int max_length_;
  const ForwardInstance* aim_;
  int widest_head_ = 0;
  AttentionCase c_;
};

}  // namespace

const ForwardInstance* AttentionOperation::aim(Random& random, Target target,
                                               const std::string& name) {
  std::vector<const ForwardInstance*> choices;
  for (const ForwardInstance& instance : attention_forward_instances()) {
    if (instance.config.family != family_of(target)) continue;
    if (name.empty() ? !instance.config.general : name == instance.name)
      choices.push_back(&instance);
  }
  if (choices.empty() || (name.empty() && random.one_in(2))) return nullptr;
  return choices[random.bits() % choices.size()];
}

AttentionCase AttentionOperation::draw(Random& random, int max_length, const ForwardInstance* aim) {
  return Drawer(random, max_length, aim).draw();
}

}  // namespace kiln::test
