// A FLATMM call that is refused returns −1, names upstream's field, and writes nothing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "flatmm_client.hpp"

namespace kiln::test {
namespace {

// Gives a function that spoils a copy of the valid call with `edit(traits, args, config)`, and
// expects a message that starts with `start`.
template <class EntryPoint, class Traits, class Args>
auto spoiler(const Client& x, EntryPoint entry_point, const Traits& traits, const Args& args) {
  using Edit = std::function<void(Traits&, Args&, ck_tile::stream_config&)>;
  return [=, &x](const std::string& start, const Edit& edit) {
    for (const bool timed : {false, true}) {
      Traits spoilt_traits = traits;
      Args spoilt_args = args;
      ck_tile::stream_config config{.time_kernel_ = timed};
      edit(spoilt_traits, spoilt_args, config);
      set_last_error({});
      EXPECT_EQ(entry_point(spoilt_traits, spoilt_args, config, {}), -1) << start;
      EXPECT_THAT(last_error().message(), testing::StartsWith(start));
      EXPECT_EQ(x.fault([](int, int) { return NAN; }), "") << start;
    }
  };
}

#define EXPECT_REFUSED(start, edit)                                              \
  refused(start, [&]([[maybe_unused]] auto& traits, [[maybe_unused]] auto& args, \
                     [[maybe_unused]] auto& config) { edit; })

TEST(FlatmmRefusal, OfADenseCall) {
  const Client x;
  const auto refused =
      spoiler(x, flatmm<RowScales, RowScales>, flatmm_traits{"fp8"}, x.dense_args());
  EXPECT_REFUSED("data_type: \"fp32\" is unknown", traits.data_type = "fp32");
  EXPECT_REFUSED("warp_tile: ", traits.warp_tile = 4);
  EXPECT_REFUSED("scale_n: is for 8-bit types", traits.data_type = "fp16");
  EXPECT_REFUSED("M: ", args.M = -1);
  EXPECT_REFUSED("N: ", args.N = -1);
  EXPECT_REFUSED("K: ", args.K = -1);
  EXPECT_REFUSED("k_batch: ", args.k_batch = 0);
  EXPECT_REFUSED("k_batch: ", args.k_batch = 65);
  EXPECT_REFUSED("workspace.bytes: must be at least 2560 for this k_batch", args.k_batch = 4);
  EXPECT_REFUSED("a_ptr: is null", args.a_ptr = nullptr);
  EXPECT_REFUSED("b_ptr: is not aligned", args.b_ptr = static_cast<const char*>(x.b) + 4);
  EXPECT_REFUSED("c_ptr: is null", args.e_ptr = nullptr);
  EXPECT_REFUSED("c_ptr: overlaps a_ptr", args.a_ptr = x.c);
  EXPECT_REFUSED("stride_C: ", args.stride_C = x.n - 1);
  EXPECT_REFUSED("scale_m: is null", args.scale_m = nullptr);
  EXPECT_REFUSED("scale_n: has the length 31, but 32 are read", args.scale_n.length = 31);
  EXPECT_REFUSED("rotating_count_: ", (config = {.time_kernel_ = true, .rotating_count_ = 0}));
}

TEST(FlatmmRefusal, OfScalesForBlocks) {
  const Client x;
  ck_tile::ScaleFlatmmHostArgs<ck_tile::FlatmmScalePointer<1, 32>> args;
  args.scale_m = x.scale_m;
  EXPECT_EQ(flatmm({"fp8"}, args, {}), -1);
  EXPECT_EQ(last_error().code(), StatusCode::kUnsupported);
  EXPECT_THAT(last_error().message(), testing::StartsWith("scale_m: "));
}

// As older clients do, this one points at its E8M0 bytes with floats.
TEST(FlatmmRefusal, OfAnMxCall) {
  using Blocks = ck_tile::FlatmmScalePointer<1, 32>;
  const Client x;
  const auto refused =
      spoiler(x, flatmm<Blocks, Blocks>, flatmm_traits{"fp4xfp4"}, x.dense_args<Blocks>());
  EXPECT_REFUSED("warp_tile: must be from 0 to 1", traits.warp_tile = 2);
  EXPECT_REFUSED("K: ", args.K = 48);
  EXPECT_REFUSED("stride_A: ", args.stride_A = 65);
  EXPECT_REFUSED("scale_m: is null", args.scale_m = nullptr);
  EXPECT_REFUSED("scale_n: is null", args.scale_n = nullptr);
  EXPECT_REFUSED("scale_m: must be a FlatmmScalePointer<-1>", traits.data_type = "bf16xfp4");
  EXPECT_REFUSED("native_layout: ", (traits = {.data_type = "fp8", .native_layout = true}));
  spoiler(x, flatmm<RowScales, RowScales>, flatmm_traits{"fp8xfp8"}, x.dense_args())(
      "scale_m: must be a FlatmmScalePointer<1, 32>", [](auto&...) {});
}

TEST(FlatmmRefusal, OfMaskedGroups) {
  Client x({.a_rows = 4, .groups = 2});
  auto valid = x.masked_args({1, 2});
  const auto refused =
      spoiler(x, grouped_flatmm<decltype(valid)>, grouped_flatmm_traits{"fp8"}, valid);
  EXPECT_REFUSED("data_type: this call takes", traits.data_type = "bf16xfp4");
  EXPECT_REFUSED("group_count: is 3 in the traits", traits.group_count = 3);
  EXPECT_REFUSED("group_count: must be at least 1", args.group_count = 0);
  EXPECT_REFUSED("M_indices: is null", args.M_indices = nullptr);
  EXPECT_REFUSED("b_shuffle_ptr: is null", args.b_shuffle_ptr = nullptr);
  EXPECT_REFUSED("scale_m: has the length 2, but 4", args.scale_m.length = 2);
}

// Either mistake would give a wrong C, or read past the scales.
TEST(FlatmmRefusal, OfContiguousGroupsAsUpstreamPassesThem) {
  Client x({.groups = 2});
  auto valid = x.contiguous_args({1, 1, 1, 1, 1});
  const auto refused =
      spoiler(x, grouped_flatmm<decltype(valid)>, grouped_flatmm_traits{"fp8", 0, 2}, valid);
  EXPECT_REFUSED("group_count: the contiguous form needs it", traits.group_count = 0);
  EXPECT_REFUSED("scale_n: needs its length", args.scale_n = x.scale_n);
  EXPECT_REFUSED("scale_n: has the length 32, but 64", args.scale_n.length = x.n);
}

TEST(FlatmmRefusal, OfAListNamesTheGroupAndRunsNone) {
  const Client x;
  const Client y;
  std::vector m{5, 5}, n{32, 32}, k{64, 64}, stride_a{80, 80}, stride_c{40, 40},
      short_stride{40, 8};
  std::vector a{x.a, y.a}, b{x.b, y.b};
  std::vector c{x.c, y.c};
  ck_tile::GroupedFlatmmHostArgs<> valid(2, m.data(), n.data(), k.data(), a.data(), stride_a.data(),
                                         b.data(), nullptr, {}, {}, c.data(), stride_c.data(), 1);
  const auto refused =
      spoiler(x, grouped_flatmm<decltype(valid)>, grouped_flatmm_traits{"fp8"}, valid);
  EXPECT_REFUSED("group_count: ", args.group_count = -1);
  EXPECT_REFUSED("K: is null", args.K = nullptr);
  EXPECT_REFUSED("stride_C: 8 makes elements of the output overlap (in group 1)",
                 args.stride_C = short_stride.data());
}

TEST(FlatmmRefusal, OfExperts) {
  using enum ck_tile::MoeFlatmmKind;
  Client x(ClientRoutes::shape("fp8", true));
  const auto refused = spoiler(x, moe_flatmm<RowScales, RowScales, RowScales>,
                               moe_flatmm_traits{"fp8", 0, kFFN_gemm2, 16},
                               ClientRoutes::args(x, std::vector<float>(96)));
  EXPECT_REFUSED("kind: ", traits.kind = static_cast<ck_tile::MoeFlatmmKind>(4));
  EXPECT_REFUSED("data_type: this call takes", traits.data_type = "fp8xfp4");
  EXPECT_REFUSED("block_m: ", traits.block_m = 24);
  EXPECT_REFUSED("k_batch: ", args.k_batch = 2);
  EXPECT_REFUSED("k_batch: must be 1", (traits.kind = kFFN_gemm1_split_k, args.k_batch = 2));
  EXPECT_REFUSED("exp_bias: is given", traits.kind = kFFN_gemm1_split_k);
  EXPECT_REFUSED("M: ", args.M = -1);
  EXPECT_REFUSED("NumTokens: ", args.NumTokens = -1);
  EXPECT_REFUSED("NumExperts: ", args.NumExperts = 0);
  EXPECT_REFUSED("TopK: ", args.TopK = 0);
  EXPECT_REFUSED("N: must be even", (traits.kind = kFFN_gemm1_gate_up, args.N = 31));
  EXPECT_REFUSED("n_padded_zeros: ", args.n_padded_zeros = 33);
  EXPECT_REFUSED("k_padded_zeros: ", args.k_padded_zeros = -1);
  EXPECT_REFUSED("p_sorted_token_ids: is null", args.p_sorted_token_ids = nullptr);
  EXPECT_REFUSED("p_sorted_expert_ids: is null", args.p_sorted_expert_ids = nullptr);
  EXPECT_REFUSED("p_max_token_id: is null", args.p_max_token_id = nullptr);
  EXPECT_REFUSED("p_sorted_expert_weights: is null", args.p_sorted_expert_weights = nullptr);
  EXPECT_REFUSED("exp_bias: is null", args.exp_bias = nullptr);
}

}  // namespace
}  // namespace kiln::test
