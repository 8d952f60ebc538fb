// The programs of one product: flatmm_basic, mx_flatmm and mixed_prec_flatmm.
#include <sstream>
#include <string>

#include "programs/flags.hpp"

namespace kiln::example {

namespace {

constexpr int kDenseRotatingCount = 50;
constexpr auto kDense = upstream::FlatmmKernel::kDense;

// What a program calls itself in its output line, and in JSON.
struct Titles {
  const char* kernel;
  const char* json;
};

const Operands& add_dense_product(Problem& problem, const CommandLine& line, Pattern pattern,
                                  const Titles& titles) {
  Settings& settings = problem.settings;
  const int m = line.integer("m", 0, kLargestSize);
  const int n = line.integer("n", 1, kLargestSize);
  const int k = read_depth(line, "k", settings);
  const ProductShape shape = with_strides({m, m, 1, n, k, n}, line, settings);
  settings.run.stream.rotating_count_ = kDenseRotatingCount;
  problem.add_product(shape, {.pattern = pattern, .a = {0, 1}, .scales = {-1, 1}});
  problem.count_work(2.0 * m * n * k, 1.0 * m * k, 1.0 * n * k, 1.0 * m * n);
  problem.answer = reference::gemm;

  const std::string& type = settings.name.data_type;
  std::ostringstream heading;
  heading << "Run " << titles.kernel << " kernel with DataType = " << type << " M =" << m
          << " N =" << n << " K =" << k << " StrideA =" << shape.stride_a
          << " StrideB =" << shape.stride_b << " StrideC =" << shape.stride_c << " : ";
  problem.heading = heading.str();
  problem.json = {{"name", titles.json}, {"prec", type}, {"M", m}, {"N", n}, {"K", k}};
  return problem.products.front();
}

template <class ScaleM, class ScaleN>
void set_dense_call(Problem& problem, const CommandLine& line, ScaleM scale_m, ScaleN scale_n) {
  const Operands& operands = problem.products.front();
  const ProductShape& shape = operands.shape;
  const upstream::FlatmmFormatName& name = problem.settings.name;
  const ck_tile::ScaleFlatmmHostArgs<ScaleM, ScaleN> args(
      operands.device.a, operands.device.b, {}, operands.device.c,
      line.integer("split_k", 1, kMaxSplitK), static_cast<int>(shape.a_rows), shape.n, shape.k,
      shape.stride_a, shape.stride_b, {}, shape.stride_c, scale_m, scale_n);
  problem.set_call(
      flatmm<ScaleM, ScaleN>,
      flatmm_traits{name.data_type, name.warp_tile, line.boolean("persistent"), name.native_layout},
      args);
}

Problem make_basic_problem(const CommandLine& line) {
  const auto pattern = line.choice<Pattern>(
      "init", {{"0", Pattern::kUniform}, {"1", Pattern::kRamp}, {"2", Pattern::kOnes}});
  Problem problem = start_dense_problem(line, kDense);
  const auto& device = add_dense_product(problem, line, pattern, {"Flatmm", "flatmm_basic"}).device;
  with_scale_type(problem.settings.scaled, [&]<class Scales>(Scales) {
    set_dense_call<Scales, Scales>(problem, line, device.scale_m, device.scale_n);
  });
  return problem;
}

Problem make_mx_problem(const CommandLine& line) {
  Problem problem = start_mx_problem(line, "v", kDense, false);
  if (line.boolean("verbose")) problem.settings.run.stream.log_level_ = 1;
  const auto& scales =
      add_dense_product(problem, line, read_pattern(line), {"MX_Flatmm", "mx_flatmm"}).device_mx;
  set_dense_call(problem, line, scales.scale_m, scales.scale_n);
  return problem;
}

Problem make_mixed_problem(const CommandLine& line) {
  Problem problem = start_mx_problem(line, "v", kDense, true);
  const auto& scales =
      add_dense_product(problem, line, read_pattern(line), {"A16W4_Flatmm", "mixed_prec_flatmm"})
          .device_mx;
  set_dense_call(problem, line, ck_tile::FlatmmScalePointer<-1>{}, scales.scale_n);
  return problem;
}

// A program's own flags come after the sizes, whose defaults these are.
std::vector<Flag> with_sizes(std::string_view m, std::string_view n, std::string_view k,
                             std::vector<Flag> own) {
  own.insert(own.begin(), {{"m", m, "rows of A and C"},
                           {"n", n, "rows of B, and columns of C"},
                           {"k", k, "columns of A and B"},
                           {"persistent", "0", "1: a fixed number of blocks takes all tiles"}});
  return own;
}

}  // namespace

const Program& basic_program() {
  static const Program program{
      with_common_flags(
          with_prec_flags(
              with_sizes("256", "256", "128", {{"init", "0", "0: uniform; 1: a ramp; 2: ones"}})),
          "flatmm_basic.json"),
      make_basic_problem};
  return program;
}

const Program& mx_program() {
  static const std::vector<Flag> own{
      {"mx_prec", "fp4xfp4", upstream::kMxTypeNames},
      {"warp_tile", "0", "on gfx1250, 0: A is loaded by the lanes; 1: by the tensor data mover"},
      {"init", "0", "0: every code, and a scale for each block; 1: constants"},
      {"verbose", "0", "as -kname"},
      {"warmup", "0", "runs before the timed ones"},
      {"repeat", "1", "timed runs"}};
  static const Program program{
      with_common_flags(with_dense_flags(with_mx_flags(with_sizes("512", "1024", "1024", own))),
                        "mx_flatmm.json"),
      make_mx_problem};
  return program;
}

const Program& mixed_prec_program() {
  static const std::vector<Flag> own{
      {"mixed_prec", "bf16xfp4", upstream::kMixedTypeNames},
      {"init", "0", "0: every code, and a scale for each block; 1: ones"}};
  static const Program program{
      with_common_flags(with_dense_flags(with_mx_flags(with_sizes("256", "256", "512", own))),
                        "mixed_prec_flatmm.json"),
      make_mixed_problem};
  return program;
}

}  // namespace kiln::example
