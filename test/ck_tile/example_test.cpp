// tile_example_fmha_fwd from the outside: its output line, files, messages and exit codes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "example_process.hpp"
#include "upstream_call.hpp"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

const std::string kTiming =
    R"(, [0-9]+\.[0-9]{3} ms, [0-9]+\.[0-9]{2} TFlops, [0-9]+\.[0-9]{2} GB/s)";

// Small and run once, unless the flags say otherwise: a repeated flag overrides.
std::vector<std::string> quick(const std::string& flags) {
  return split_words("-b=2 -h=2 -s=20 -d=64 -warmup=0 -repeat=1 " + flags);
}

Outcome run(const std::string& flags, Target target = targets().front()) {
  return run_example(quick(flags), {"KILN_TARGET=" + std::string(name_of(target))});
}

void expect_valid(const std::string& flags, Target target = targets().front()) {
  const Outcome outcome = run(flags, target);
  EXPECT_EQ(outcome.exit_code, 0) << flags << '\n' << outcome.err;
  EXPECT_THAT(outcome.out, EndsWith(", valid:y\n")) << flags;
}

void expect_line(const std::string& flags, const std::string& start) {
  const Outcome outcome = run(flags);
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_EQ(outcome.err, "");
  ASSERT_THAT(outcome.out, StartsWith(start));
  EXPECT_THAT(outcome.out.substr(start.size()), testing::MatchesRegex(kTiming + ", valid:y\n"));
}

// The last flag is the bad one.
void expect_error(int exit_code, const std::string& flags) {
  const Outcome outcome = run(flags);
  EXPECT_EQ(outcome.exit_code, exit_code) << flags;
  EXPECT_EQ(outcome.out, "") << flags;
  EXPECT_THAT(outcome.err, StartsWith("error: " + split_words(flags).back() + ": "));
}

TEST(Example, PrintsUpstreamsLine) {
  expect_line("-d=128",
              "[fp16|batch|bhsd] b:2, h:2/2, s:20/20, d:128/128, scale_s:0.0883883, bias:n, "
              "p_drop:0, lse:0, qscale:n, mask:n, v:r");
  expect_line("-prec=bf16 -operm=f -h_k=1 -s_k=33 -d_v=32 -scale_s=0.5 -lse=true -mask=b:4,2 -v=2",
              "[bf16|batch|bhsd-bshd] b:2, h:2/1, s:20/33, d:64/32, scale_s:0.5, bias:n, "
              "p_drop:0, lse:1, qscale:n, mask:b(4:2), v:r");
  expect_line("-mode=1 -iperm=0 -operm=0 -s=1,5 -s_k=10,7 -s_qpad=4,8 -s_kpad=32 -timer=cpu",
              "[fp16|group|bshd] b:2, h:2/2, s:1/10(32), d:64/64, scale_s:0.125, bias:n, "
              "p_drop:0, lse:0, qscale:n, mask:n, v:r, q_logical:[1,5], q_padded:[4,8], "
              "k_logical:[10,7], k_padded:[32,32]");
  expect_line("-q_eff_lens=3,0 -kv_eff_lens=20,9 -mask=g:2,3",
              "[fp16|batch|bhsd] b:2, h:2/2, s:20/20, d:64/64, scale_s:0.125, bias:n, "
              "p_drop:0, lse:0, qscale:n, mask:g(2:3), v:r, q_eff:[3,0], kv_eff:[20,9]");
  expect_line("-prec=fp8bf16 -qscale=1 -bias=e:2 -p_drop=0.25 -mask=t:4,0,2 -vlayout=c",
              "[fp8bf16|batch|bhsd] b:2, h:2/2, s:20/20, d:64/64, scale_s:0.125, bias:e[2], "
              "p_drop:0.25, lse:0, qscale:pt, mask:t(4:0:2), v:c");
  const std::string plain =
      "[fp16|batch|bhsd] b:2, h:2/2, s:20/20, d:64/64, scale_s:0.125, bias:n, p_drop:0, lse:0, "
      "qscale:n, mask:n, v:r";
  expect_line("-s_knew=3 -rotary_dim=32 -num_splits=2 -page_block_size=128 -warmup=2",
              plain + ", rotary_dim:32(inter), num_splits:2, page_block_size:128");
  expect_line("-rotary_dim=16 -rotary_interleaved=0 -cache_batch_idx=1",
              plain + ", rotary_dim:16(half), cache_batch_idx:1");
}

TEST(Example, NamesTheKernelAndSkipsTheCheckOnRequest) {
  const Outcome outcome = run("-kname=1 -v=0 -s=33");
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.out, ContainsRegex("v:r, fmha_fwd_d64_fp16_[a-z0-9_]+" + kTiming + "\n$"));
}

TEST(Example, PassesWithEveryKindOfInput) {
  for (const std::string init : {"uf", "ui", "nf", "ni", "tf", "3"})
    expect_valid("-lse=1 -init=" + init);
  expect_valid("-seed=0");
  expect_valid("-s=0");
}

TEST(Example, WritesJson) {
  const TemporaryFolder folder;
  const auto run_with_file = [](const std::string& path) {
    std::vector<std::string> arguments = quick("-json=1 -s_k=7 -mask=t");
    arguments.push_back("-jsonfile=" + path);
    return run_example(arguments, {});
  };
  EXPECT_EQ(run_with_file(folder / "a result.json").exit_code, 0);
  EXPECT_THAT(
      read_file(folder / "a result.json"),
      AllOf(
          StartsWith(R"j({"name":"fmha_fwd","prec":"fp16","mode":"batch","io_layout":"bhsd",)j"
                     R"j("batch":2,"nhead":2,"nhead_k":2,"seqlen_q":20,"seqlen_k":7,)j"
                     R"j("seqlen_kpads":-1,"hdim_q":64,"hdim_v":64,"scale_s":0.125,"p_drop":0,)j"
                     R"j("lse":0,"qscale":"n","bias":"n","mask":"t(-1:0)","vlayout":"r",)j"
                     R"j("verification":"pass","perf":)j"),
          ContainsRegex(R"(\[\{"time":[-+.e0-9]+,"tflops":[-+.e0-9]+,"gbytes":[-+.e0-9]+\}\]\})")));

  const Outcome failed = run_with_file(folder / "missing/result.json");
  EXPECT_EQ(failed.exit_code, 254);
  EXPECT_THAT(failed.err, StartsWith("error: -jsonfile="));
}

TEST(Example, HelpShowsTheDefaults) {
  const Outcome outcome = run_example({"-?"}, {});
  EXPECT_EQ(outcome.exit_code, 255);
  for (const std::string& flag : split_words(
           "-v=1 -mode=0 -b=2 -h=8 -h_k=-1 -s=3328 -s_k=-1 -s_qpad=-1 -s_kpad=-1 -d=128 -d_v=-1 "
           "-iperm=1 -operm=1 -bias=n -prec=fp16 -mask=0 -kname=0 -init=uf -seed=11939 -p_drop=0 "
           "-drop_seed=1 -drop_offset=0 -drop_prefs=0 -timer=gpu -warmup=5 -repeat=20 -json=0 "
           "-jsonfile=fmha_fwd.json -scale_s=0 -logits_soft_cap=0 -qscale=n -vlayout=r -lse=0 "
           "-s_knew=0 -rotary_dim=0 -rotary_interleaved=1 -num_splits=1 -page_block_size=0 "
           "-cache_batch_idx=0 -q_eff_lens= -kv_eff_lens=")) {
    EXPECT_THAT(outcome.out, HasSubstr(" " + flag + " "));
  }
}

TEST(Example, UnreadableFlagsExit255) {
  for (const std::string& flag : split_words(
           "b=2 -b -batch=2 -b= -b=two -b=2x -b=1.5 -s=4294967297 -s=1,,2 -lse=maybe -scale_s=nan "
           "-scale_s=1e99 -seed=-1 -mask=q -mask=t:1 -prec=fp64 -bias=x -qscale=x -init=x "
           "-timer=wall -vlayout=x -num_splits=x -s_kpad=x -drop_seed=x")) {
    expect_error(255, flag);
  }
}

TEST(Example, UnusableValuesExit254) {
  for (const char* flags : {"-b=0",
                            "-b=-1",
                            "-b=2000000000",
                            "-h=0",
                            "-h_k=0",
                            "-h=8 -h_k=3",
                            "-s=-1",
                            "-s_k=-2",
                            "-d=-64",
                            "-d_v=0",
                            "-mode=2",
                            "-v=3",
                            "-warmup=-1",
                            "-repeat=0",
                            "-p_drop=1",
                            "-min_seqlen_q=-1",
                            "-prec=fp32 -init=3",
                            "-logits_soft_cap=-1",
                            "-s=2000000000",
                            "-s=5,6",
                            "-mode=1 -s=1,2,3",
                            "-mode=1 -s_kpad=19",
                            "-mode=1 -s=500000000",
                            "-q_eff_lens=21",
                            "-kv_eff_lens=1,2,3",
                            "-num_splits=129",
                            "-s_knew=21",
                            "-rotary_dim=8",
                            "-rotary_dim=80",
                            "-page_block_size=-1",
                            "-num_splits=2 -kv_eff_lens=3",
                            "-mode=1 -page_block_size=16 -s_qpad=32",
                            "-prec=bf16 -init=3"}) {
    expect_error(254, flags);
  }
  const Outcome outcome = run("-h=4096 -s=65536");
  EXPECT_EQ(outcome.exit_code, 254);
  EXPECT_THAT(outcome.err, HasSubstr("overflows a 32-bit stride"));
}

TEST(Example, CallsThatAreRefusedAreNotSupportedYet) {
  const std::pair<const char*, std::string> features[] = {{"-qscale=pt", "qscale_type"},
                                                          {"-d=520", "hdim_q"}};
  for (const auto& [flag, field] : features) {
    const Outcome outcome = run(flag);
    EXPECT_EQ(outcome.exit_code, 254) << flag;
    EXPECT_THAT(outcome.out, AllOf(StartsWith("["), EndsWith(", not supported yet\n")));
    EXPECT_THAT(outcome.err, StartsWith("error: " + field + ": "));
  }
}

TEST(Example, WarnsOfEveryFlagThatItIgnores) {
  for (const char* flags :
       {"-s_knew=4 -mode=1", "-rotary_interleaved=0", "-num_splits=2 -p_drop=0.2",
        "-num_splits=2 -min_seqlen_q=3", "-page_block_size=128 -cache_batch_idx=1",
        "-mode=1 -cache_batch_idx=1", "-drop_seed=7", "-s_kpad=32", "-mode=1 -q_eff_lens=3",
        "-jsonfile=unused.json"}) {
    const Outcome outcome = run(flags);
    EXPECT_EQ(outcome.exit_code, 0) << flags;
    EXPECT_THAT(outcome.err, StartsWith("warning: " + split_words(flags).back() + ": ignored"));
  }
}

TEST(Example, SaysWhenThereIsNothingToRunOn) {
  const Outcome outcome = run_example(
      quick(""), {"CUDA_VISIBLE_DEVICES=-1", "HIP_VISIBLE_DEVICES=-1", "KILN_TARGET=none"});
  EXPECT_EQ(outcome.exit_code, 254);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr(kEmulated ? "KILN_TARGET" : "GPU was found"));
}

using ExampleFeatures = OnTarget;
KILN_RUN_ON_EVERY_TARGET(ExampleFeatures);

// Normal inputs, with which a feature that is lost or misplaced moves O past the tolerance.
void expect_valid_in_both_modes(const std::string& flags, Target target) {
  const std::string common = "-h=4 -h_k=2 -init=nf -lse=1 ";
  expect_valid(common + "-s=21 -s_k=70 -q_eff_lens=21,9 " + flags, target);
  expect_valid(common + "-mode=1 -iperm=0 -s=21,9 -s_k=33,70 -s_kpad=75 " + flags, target);
}

TEST_P(ExampleFeatures, OfTheScores) {
  for (const char* flags :
       {"-bias=e -logits_soft_cap=1.5", "-bias=e:1 -mask=b", "-bias=e:2", "-bias=a",
        "-bias=a:1 -mask=t", "-bias=a -mask=g:5,3", "-mask=b:6,0,3 -init_sink=1",
        "-min_seqlen_q=9 -p_drop=0.1", "-p_drop=0.3 -drop_seed=12345678901 -drop_offset=7",
        "-p_drop=0.3 -drop_seed=5 -drop_offset=4294967290 -drop_prefs=1"}) {
    expect_valid_in_both_modes(std::string("-prec=bf16 ") + flags, GetParam());
  }
}

TEST_P(ExampleFeatures, OfTheTensors) {
  for (const char* flags :
       {"-prec=bf16 -vlayout=c -d_v=40", "-prec=bf16 -d=512 -d_v=300", "-prec=fp32 -bias=e",
        "-prec=fp8", "-prec=bf8", "-prec=fp8bf16 -bias=e", "-prec=fp8fp32 -init=3 -qscale=pt"}) {
    expect_valid_in_both_modes(flags, GetParam());
  }
}

TEST_P(ExampleFeatures, OfTheCache) {
  for (const char* flags :
       {"-s=3 -s_knew=-1 -rotary_dim=32 -mask=b -page_block_size=5 -bias=e:2 -init_sink=1",
        "-s_knew=9 -rotary_dim=64 -vlayout=c -page_block_size=16 -num_splits=2 -iperm=0",
        "-mode=1 -s=2,21 -page_block_size=1 -min_seqlen_q=2 -logits_soft_cap=2",
        "-s=1 -s_k=600 -b=1 -num_splits=0 -mask=b:300,0,2 -bias=a",
        "-prec=fp8bf16 -init=3 -qscale=pt -num_splits=3 -s_knew=2 -cache_batch_idx=1"}) {
    expect_valid(std::string("-prec=bf16 -h=4 -h_k=2 -s_k=70 -init=nf -lse=1 ") + flags,
                 GetParam());
  }
}

}  // namespace
}  // namespace kiln::test
