// tile_example_fmha_bwd, run as a user would.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "example_process.hpp"

namespace kiln::test {
namespace {

Outcome run_backward(const std::string& flags) {
  return run_example(
      split_words("-b=2 -h=2 -h_k=1 -s=40 -d=64 -prec=bf16 -warmup=0 -repeat=1 " + flags), {},
      "tile_example_fmha_bwd");
}

// Every timed run adds to dq_acc, which must not spoil the check.
TEST(BackwardExample, PrintsUpstreamsLineAndJsonAfterSeveralRuns) {
  const TemporaryFolder folder;
  const std::string file = folder / "result.json";
  const Outcome outcome = run_backward(
      "-s_k=50 -mask=b -p_drop=0.2 -kname=1 -warmup=1 -repeat=2 -json=1 -jsonfile=" + file);
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              testing::StartsWith("[bf16|batch|bhsd] b:2, h:2/1, s:40/50, d:64/64, scale:0.125, "
                                  "bias:n, dbias:0, p_drop:0.2, s_randval:1, deterministic:0, "
                                  "mask:b(-1:0), fmha_bwd_d"));
  EXPECT_THAT(outcome.out, testing::ContainsRegex(" ms, [0-9.]+ TFlops, [0-9.]+ GB/s, valid:y\n$"));
  EXPECT_THAT(read_file(file),
              testing::ContainsRegex(R"("name":"fmha_bwd".*"verification":"pass")"));
}

TEST(BackwardExample, ChecksEveryFeature) {
  for (const char* flags :
       {"-mode=1 -s=0,30 -s_k=20,33 -s_qpad=32 -s_kpad=40 -bias=e:1 -dbias=1 -deterministic=1",
        "-q_eff_lens=3,40 -kv_eff_lens=17,0 -bias=a:1 -init=ui -iperm=0 -v=2",
        "-logits_soft_cap=2 -init_sink=1 -mask=t:5,0,2 -init=nf -d_v=24 -operm=0",
        "-prec=fp32 -p_drop=0.5 -drop_prefs=1 -drop_seed=9 -init=tf -scale=0.1"}) {
    const Outcome outcome = run_backward(flags);
    EXPECT_THAT(outcome.out, testing::EndsWith(", valid:y\n")) << flags << '\n' << outcome.err;
  }
  EXPECT_THAT(run_backward("-v=0").out, testing::EndsWith(" GB/s\n"));
}

TEST(BackwardExample, ExitsAsUpstreamDoes) {
  for (const auto& [flags, code] : {std::pair{"-prec=fp8", 255},
                                    {"-lse=1", 255},
                                    {"-mask=q", 255},
                                    {"-dbias=1", 254},
                                    {"-d=520", 254}}) {
    const Outcome outcome = run_backward(flags);
    EXPECT_EQ(outcome.exit_code, code) << flags;
    EXPECT_THAT(outcome.err, testing::StartsWith("error: ")) << flags;
  }
}

}  // namespace
}  // namespace kiln::test
