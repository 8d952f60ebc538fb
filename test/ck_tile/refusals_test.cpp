// A call that fmha_fwd() refuses returns −1, names upstream's field, and writes nothing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <thread>
#include <tuple>
#include <type_traits>

#include "ck_tile/fmha_field_names.hpp"
#include "upstream_call.hpp"

namespace kiln::test {
namespace {

using Traits = fmha_fwd_traits;
using Args = fmha_fwd_args;
using Config = ck_tile::stream_config;
constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;
constexpr StatusCode kUnsupported = StatusCode::kUnsupported;

// A valid call, to be spoilt in one way at a time.
class Spoiler {
 public:
  explicit Spoiler(Mode mode = Mode::kBatch) : call_(small_case(mode)) {}

  const Args& args() const { return call_.args; }

  template <class Edit>
  void expect(StatusCode code, const std::string& field, const Edit& edit) {
    for (const bool timed : {false, true}) {
      Traits traits = call_.traits;
      Args args = call_.args;
      Config config{.time_kernel_ = timed};
      edit(traits, args, config);
      set_last_error({});
      EXPECT_EQ(fmha_fwd(traits, args, config), -1) << field;
      EXPECT_EQ(last_error().code(), code) << last_error().message();
      EXPECT_THAT(last_error().message(), testing::StartsWith(field + ": "));
      EXPECT_TRUE(runtime::synchronize(nullptr).ok());
      EXPECT_TRUE(call_.native.outputs_untouched()) << field;
    }
  }

  template <class Record, class T>
  void expect(StatusCode code, const std::string& field, T Record::* member,
              const std::type_identity_t<T>& value) {
    expect(code, field,
           [&](auto&... records) { std::get<Record&>(std::tie(records...)).*member = value; });
  }

 private:
  UpstreamCall call_;
};

using Refusal = OnTarget;
KILN_RUN_ON_EVERY_TARGET(Refusal);

TEST_P(Refusal, OfFeaturesThatLackTheirArguments) {
  Spoiler call;
  call.expect(kInvalid, "logits_soft_cap", &Traits::has_logits_soft_cap, true);
  call.expect(kInvalid, "bias_ptr", &Traits::bias_type, bias_enum::elementwise_bias);
  call.expect(kInvalid, "bias_ptr", &Traits::bias_type, bias_enum::alibi);
  call.expect(kInvalid, "qscale_type", &Traits::qscale_type, quant_scale_enum::pertensor);
  call.expect(kInvalid, "k_descale_ptr", [](Traits& traits, Args& args, Config&) {
    traits.data_type = "fp8bf16";
    traits.qscale_type = quant_scale_enum::pertensor;
    args.q_descale_ptr = args.v_descale_ptr = args.q_ptr;
  });
  call.expect(kInvalid, "sink_size", [](Traits& traits, Args& args, Config&) {
    traits.mask_type = mask_enum::mask_top_left;
    traits.has_sink = true;
    args.mask_type = 1;
    args.sink_size = -1;
  });
}

TEST_P(Refusal, OfBadDropout) {
  Spoiler call;
  // The call's seed and offset are null pointers.
  call.expect(kInvalid, "drop_seed_offset", &Traits::has_dropout, true);
  const auto dropout_with = [](auto member, auto value) {
    return [=](Traits& traits, Args& args, Config&) {
      traits.has_dropout = true;
      args.p_drop = 0.5F;
      args.drop_seed_offset = {};
      args.*member = value;
    };
  };
  call.expect(kInvalid, "p_drop", dropout_with(&Args::p_drop, 1.F));
  call.expect(kInvalid, "rand_val_ptr", dropout_with(&Args::s_randval, true));
  call.expect(kUnsupported, "head_start", dropout_with(&Args::head_start, 2));
  call.expect(kUnsupported, "num_head_q_total", dropout_with(&Args::num_head_q_total, 8));
}

TEST_P(Refusal, OfFeaturesWithoutKernels) {
  Spoiler call;
  call.expect(kUnsupported, "qscale_type", &Traits::qscale_type, quant_scale_enum::mx);
  call.expect(kUnsupported, "hdim_q", [](Traits& traits, Args& args, Config&) {
    traits.hdim_q = args.hdim_q = kMaxHeadDim + 8;
  });
}

TEST_P(Refusal, OfTraitsThatDisagreeWithTheArguments) {
  Spoiler batch;
  batch.expect(kInvalid, "hdim_q", &Traits::hdim_q, 128);
  batch.expect(kInvalid, "hdim_v", &Args::hdim_v, 32);
  batch.expect(kInvalid, "mask_type", &Traits::mask_type, mask_enum::mask_top_left);
  batch.expect(kInvalid, "mask_type", &Args::mask_type, 2);
  batch.expect(kInvalid, "lse_ptr", &Args::lse_ptr, nullptr);
  batch.expect(kInvalid, "seqstart_q_ptr", &Traits::is_group_mode, true);
  Spoiler group(Mode::kGroup);
  group.expect(kInvalid, "seqstart_q_ptr", &Traits::is_group_mode, false);
  group.expect(kInvalid, "seqstart_k_ptr", &Args::seqstart_k_ptr, nullptr);
}

TEST_P(Refusal, OfBadArguments) {
  Spoiler call;
  call.expect(kInvalid, "data_type", &Traits::data_type, "half");
  call.expect(kInvalid, "data_type", &Traits::data_type, "");
  call.expect(kInvalid, "q_ptr", &Args::q_ptr, nullptr);
  call.expect(kInvalid, "k_ptr", &Args::k_ptr, nullptr);
  call.expect(kInvalid, "v_ptr", &Args::v_ptr, nullptr);
  call.expect(kInvalid, "o_ptr", &Args::o_ptr, nullptr);
  call.expect(kInvalid, "batch", &Args::batch, -1);
  call.expect(kInvalid, "seqlen_q", &Args::seqlen_q, -1);
  call.expect(kInvalid, "seqlen_k", &Args::seqlen_k, -1);
  call.expect(kInvalid, "nhead_q", &Args::nhead_q, -4);
  call.expect(kInvalid, "nhead_k", &Args::nhead_k, 0);
  call.expect(kInvalid, "nhead_k", &Args::nhead_k, 3);
  EXPECT_THAT(last_error().message(), testing::Not(testing::HasSubstr("num_heads")));
  call.expect(kInvalid, "scale_s", &Args::scale_s, NAN);
  call.expect(kInvalid, "stride_o", &Args::stride_o, 0);
  call.expect(kInvalid, "hdim_v",
              [](Traits& traits, Args& args, Config&) { traits.hdim_v = args.hdim_v = -64; });
  call.expect(kInvalid, "mask_type", [](Traits& traits, Args& args, Config&) {
    args.mask_type = 4;
    traits.mask_type = static_cast<mask_enum>(args.mask_type);
  });
  Spoiler(Mode::kGroup).expect(kInvalid, "max_seqlen_q", &Args::max_seqlen_q, -1);
}

TEST_P(Refusal, OfABadStreamConfig) {
  Spoiler call;
  call.expect(kUnsupported, "rotating_count_", &Config::rotating_count_, 4);
  call.expect(kInvalid, "cold_niters_",
              [](Traits&, Args&, Config& config) { config = {nullptr, true, 0, -1}; });
  call.expect(kInvalid, "nrepeat_",
              [](Traits&, Args&, Config& config) { config = {nullptr, true, 0, 3, 0}; });
}

TEST(LastError, BelongsToItsThread) {
  EXPECT_EQ(fmha_fwd({.data_type = "fp64"}, {}, {}), -1);
  std::thread([] { EXPECT_EQ(fmha_fwd({.data_type = "half"}, {}, {}), -1); }).join();
  EXPECT_THAT(last_error().message(), testing::HasSubstr("fp64"));
}

TEST(UpstreamFields, ReplaceNativeOnesButNotEnglish) {
  const auto reworded = [](const std::string& message, bool group_mode) {
    return upstream::with_upstream_fields({kInvalid, message}, group_mode).message();
  };
  EXPECT_EQ(reworded("num_heads_kv: 3 does not divide num_heads_q (4)", false),
            "nhead_k: 3 does not divide nhead_q (4)");
  EXPECT_EQ(reworded("scale: a scale must be finite", false), "scale_s: a scale must be finite");
  EXPECT_EQ(reworded("queries.max_length: is −1", false), "seqlen_q: is −1");
  EXPECT_EQ(reworded("queries.max_length: is −1", true), "max_seqlen_q: is −1");
  EXPECT_EQ(reworded("no GPU was found", true), "no GPU was found");
}

}  // namespace
}  // namespace kiln::test
