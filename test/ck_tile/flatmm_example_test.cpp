// The FLATMM programs: their lines, their refusals, and that their check can fail.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "example_process.hpp"
#include "programs/problem.hpp"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;

struct FlatmmExample {
  const char* name;
  const example::Program& program;
  std::string small;

  std::vector<std::string> words(const std::string& flags) const {
    return split_words(small + " -warmup=0 -repeat=1 " + flags);
  }

  Outcome run(const std::string& flags) const { return run_example(words(flags), {}, name); }

  example::Problem problem(const std::string& flags) const {
    const std::vector<std::string> all = words(flags);
    return program.make_problem(
        {program.flags, std::vector<std::string_view>(all.begin(), all.end())});
  }

  // The program's main(), with a kernel that gets one element of the last C wrong.
  Outcome run_spoilt(const std::string& flags, std::int64_t element, std::uint16_t bits) const {
    const auto make_spoilt = [&](const example::CommandLine& line) {
      example::Problem made = program.make_problem(line);
      std::uint16_t* wrong = static_cast<std::uint16_t*>(made.products.back().device.c) + element;
      made.launch = [=, launch = made.launch](const ck_tile::stream_config& config) {
        const float milliseconds = launch(config);
        std::uint16_t code = 0;
        reference::throw_if_error(runtime::copy(&code, wrong, 2));
        code ^= bits;
        reference::throw_if_error(runtime::copy(wrong, &code, 2));
        return milliseconds;
      };
      return made;
    };
    const std::vector<std::string> all = words(flags);
    std::vector<const char*> argv{name};
    for (const std::string& word : all) argv.push_back(word.c_str());
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const int exit_code =
        example::run_flatmm_program({program.flags, make_spoilt}, argv.size(), argv.data());
    return {exit_code, testing::internal::GetCapturedStdout(),
            testing::internal::GetCapturedStderr()};
  }
};

const FlatmmExample kBasic{"tile_example_flatmm_basic", example::basic_program(),
                           "-m=3 -n=40 -k=64"};
const FlatmmExample kGrouped{"tile_example_grouped_flatmm", example::grouped_program(),
                             "-Ms=2,0,3 -Ns=32 -Ks=64"};
const FlatmmExample kMoe{"tile_example_moe_flatmm", example::moe_program(),
                         "-NumTokens=5 -experts=4 -N=32 -K=64"};
const FlatmmExample kMx{"tile_example_mx_flatmm", example::mx_program(), "-m=3 -n=40 -k=64"};
const FlatmmExample kMixed{"tile_example_mixed_prec_flatmm", example::mixed_prec_program(),
                           "-m=3 -n=40 -k=64"};
const FlatmmExample kA16w4{"tile_example_a16w4_moe_flatmm", example::a16w4_moe_program(),
                           "-NumTokens=5 -experts=4 -N=32 -K=64"};

const std::string kRates = "[0-9.e+-]+ ms, [0-9.e+-]+ TFlops, [0-9.e+-]+ GB/s, ";
const std::string kCorrect =
    "\nRelative error threshold: 0.000488281 Absolute error threshold: [0-9.e-]+\n"
    "The CPU verification result is:correct\n";

TEST(FlatmmPrograms, PrintUpstreamsLines) {
  const TemporaryFolder folder;
  const std::string file = folder / "result.json";
  const Outcome basic = kBasic.run("-stride_a=80 -warmup=1 -repeat=2 -json=1 -jsonfile=" + file);
  EXPECT_EQ(basic.exit_code, 0) << basic.err;
  EXPECT_THAT(basic.out, MatchesRegex("Run Flatmm kernel with DataType = fp8 M =3 N =40 K =64 "
                                      "StrideA =80 StrideB =64 StrideC =40 : " +
                                      kRates + kCorrect));
  EXPECT_THAT(read_file(file), testing::ContainsRegex(R"("M":3,.*"verification":"pass")"));
  EXPECT_THAT(kGrouped.run("").out, MatchesRegex("Perf: " + kRates + "Grouped Gemm" + kCorrect));
  EXPECT_THAT(kGrouped.run("-mode=contiguous -v=0").out,
              MatchesRegex("Total M: 256\nPerf: " + kRates + "Grouped Gemm\n"));
  EXPECT_THAT(kMoe.run("-kname=1 -repeat=3 -timer=cpu").out,
              MatchesRegex("Launching kernel, flatmm_[a-z0-9_]+\nmoe_flatmm:\n  num_experts: 4\n  "
                           "num_tokens: 5\n  topk: 3\nPerf: " +
                           kRates + "Moe Gemm" + kCorrect));
  EXPECT_THAT(kMx.run("-mx_prec=fp6 -verbose=1").out,
              MatchesRegex("Launching kernel, flatmm_[a-z0-9_]+\nRun MX_Flatmm kernel with "
                           "DataType = fp6xfp6 M =3 N =40 K =64 StrideA =64 StrideB =64 "
                           "StrideC =40 : " +
                           kRates + kCorrect));
}

TEST(FlatmmPrograms, TakeUpstreamsOtherValues) {
  for (const char* flags :
       {"-init=1 -scale=1 -v=2", "-init=2 -warp_tile=1 -wave_tile=32", "-m=0"}) {
    EXPECT_THAT(kBasic.run(flags).out, testing::EndsWith("is:correct\n")) << flags;
  }
  for (const Outcome& outcome : {kMx.run("-init=1 -mx_prec=fp8xfp4 -v=2"), kMx.run("-m=0"),
                                 kMixed.run("-init=1"), kMoe.run("-gemm_kind=gemm1_split_k"),
                                 kA16w4.run("-init=1 -gemm_kind=gemm1_split_k -k_batch=1")}) {
    EXPECT_THAT(outcome.out, testing::EndsWith("is:correct\n")) << outcome.err;
  }
  EXPECT_THAT(kGrouped.run("-mode=contiguous -init=1 -group_count=5").out,
              testing::AllOf(HasSubstr("Total M: 896\n"), testing::EndsWith("is:correct\n")));
}

TEST(FlatmmPrograms, RefuseByNameAndExitWithOne) {
  const auto expect_refused = [](const FlatmmExample& example, const std::string& flags) {
    const Outcome outcome = example.run(flags);
    EXPECT_EQ(outcome.exit_code, 1) << flags;
    EXPECT_THAT(outcome.err,
                testing::StartsWith("Runtime error: " + split_words(flags).back() + ": "));
    EXPECT_EQ(outcome.out, "") << flags;
  };
  for (const char* flags :
       {"-mm=3", "-m=x", "-n=0", "-prec=fp32", "-prec=fp16 -scale=1", "-a_layout=C", "-b_layout=R",
        "-c_layout=C", "-warp_tile=4", "-wave_tile=32", "-stride_b=63", "-split_k=65", "-init=3",
        "-v=3", "-timer=sun"}) {
    expect_refused(kBasic, flags);
  }
  for (const char* flags :
       {"-mode=all", "-Ns=32,64", "-Ms=1,2,3,4", "-Ms=4097", "-mode=general -max_m=8"}) {
    expect_refused(kGrouped, flags);
  }
  for (const char* flags :
       {"-TopK=5", "-gemm_kind=gemm1_gate_up -N=33", "-block_m=24", "-rotating_count=0",
        "-gemm_kind=gemm2 -activation=gelu", "-stride_C=31"}) {
    expect_refused(kMoe, flags);
  }
  for (const char* flags : {"-mx_prec=fp6xfp4", "-mx_prec=bf16xfp4", "-k=48", "-warp_tile=2",
                            "-stride_a=65", "-mx_prec=fp6 -stride_b=66", "-native_layout=x"}) {
    expect_refused(kMx, flags);
  }
  expect_refused(kMixed, "-mixed_prec=fp8xfp4");
  for (const char* flags :
       {"-K=40", "-k_batch=2", "-gemm_kind=gemm1_split_k -k_batch=2", "-native_layout=0 -N=48"}) {
    expect_refused(kA16w4, flags);
  }
  const Outcome help = kMoe.run("-?");
  EXPECT_EQ(help.exit_code, 1);
  EXPECT_THAT(help.out, HasSubstr("-NumTokens=128"));
}

// Bit 6 changes an fp16 by 3 to 6%, which upstream's bound for fp8 lets pass.
TEST(FlatmmPrograms, FailOnAPlantedMismatchInEveryMode) {
  const std::pair<const FlatmmExample&, const char*> modes[]{{kBasic, "-scale=1"},
                                                             {kGrouped, "-max_m=4"},
                                                             {kGrouped, "-mode=contiguous"},
                                                             {kGrouped, "-mode=general"},
                                                             {kMoe, "-gemm_kind=gemm1_gate_only"},
                                                             {kMoe, "-gemm_kind=gemm1_gate_up"},
                                                             {kMoe, "-gemm_kind=gemm2"},
                                                             {kMx, "-mx_prec=fp4xfp8"},
                                                             {kMixed, "-mixed_prec=fp16xfp4"},
                                                             {kA16w4, "-gemm_kind=gemm1_gate_up"}};
  for (const auto& [example, flags] : modes) {
    EXPECT_EQ(example.run_spoilt(flags, 1, 0).exit_code, 0) << flags;
    const Outcome outcome = example.run_spoilt(flags, 1, 1 << 6);
    EXPECT_EQ(outcome.exit_code, 1) << flags;
    EXPECT_THAT(outcome.out, testing::EndsWith("result is:fail\n"));
    EXPECT_THAT(outcome.err, HasSubstr("C[0, 1] is "));
  }
}

TEST(FlatmmPrograms, FailOnAWriteToPadding) {
  for (const Outcome& outcome :
       {kBasic.run_spoilt("-stride_c=48", 40, 1), kGrouped.run_spoilt("-max_m=4", 2 * 32, 1)}) {
    EXPECT_EQ(outcome.exit_code, 1);
    EXPECT_EQ(outcome.err, "Error: C has 1 written in its padding\n");
  }
}

TEST(FlatmmPrograms, CountOnlyRealRows) {
  const example::Work grouped = kGrouped.problem("-mode=contiguous").work;
  EXPECT_EQ(grouped.flops, 2 * 5 * 32 * 64);
  EXPECT_EQ(grouped.bytes, 5 * 64 + 2 * 32 * 64 + 5 * 32 * 2);
  const example::Work moe = kMoe.problem("-NumTokens=1 -gemm_kind=gemm1_gate_up").work;
  EXPECT_EQ(moe.flops, 2 * 3 * 32 * 64);
  EXPECT_EQ(moe.bytes, (64 + 3 * 32 * 64 + 3 * 16) * 2);
  const example::Work mx = kMx.problem("-mx_prec=fp8xfp4").work;
  EXPECT_EQ(mx.flops, 2 * 3 * 40 * (64 + 2));
  EXPECT_EQ(mx.bytes, 3 * (64 + 2) + 40 * (32 + 2) + 3 * 40 * 2);
}

TEST(FlatmmPrograms, DrawVariedInputsFromTheSeed) {
  const auto a_with = [](const std::string& flags) {
    return kBasic.problem(flags).products[0].a.bytes;
  };
  const std::vector<std::uint8_t> a = a_with("-seed=5");
  EXPECT_GT(std::set(a.begin(), a.end()).size(), 20U);
  EXPECT_EQ(a, a_with("-seed=5"));
  EXPECT_NE(a, a_with("-seed=6"));

  const example::Problem mx = kMx.problem("-m=64 -k=128");
  const std::vector<std::uint8_t>& pairs = mx.products[0].a.bytes;
  const std::vector<std::uint8_t>& scales = mx.products[0].mx_scale_m;
  EXPECT_EQ(std::set(pairs.begin(), pairs.end()).size(), 256U);
  EXPECT_EQ(std::set(scales.begin(), scales.end()).size(), 4U);
}

}  // namespace
}  // namespace kiln::test
