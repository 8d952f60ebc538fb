// tile_example_flatmm_basic: one product.
#include <sstream>

#include "programs/flags.hpp"

namespace kiln::example {

namespace {

constexpr int kBasicRotatingCount = 50;

Problem make_basic_problem(const CommandLine& line) {
  const int m = line.integer("m", 0, kLargestSize);
  const int n = line.integer("n", 1, kLargestSize);
  const int k = line.integer("k", 1, kLargestSize);
  const int split_k = line.integer("split_k", 1, kMaxSplitK);
  const bool persistent = line.boolean("persistent");
  const auto pattern = line.choice<Pattern>(
      "init", {{"0", Pattern::kUniform}, {"1", Pattern::kRamp}, {"2", Pattern::kOnes}});
  const ProductShape shape = with_strides({m, m, 1, n, k, n}, line);

  Problem problem = start_dense_problem(line, true);
  const Settings& settings = problem.settings;
  problem.settings.run.stream.rotating_count_ = kBasicRotatingCount;
  problem.add_product(shape, {.pattern = pattern, .a = {0, 1}, .scales = {-1, 1}});
  problem.count_work(2.0 * m * n * k, 1.0 * m * k, 1.0 * n * k, 1.0 * m * n);
  problem.answer = reference::gemm;

  with_scale_type(settings.scaled, [&]<class Scales>(Scales) {
    const auto& [a, b, c, scale_m, scale_n] = problem.products.front().device;
    const ck_tile::ScaleFlatmmHostArgs<Scales, Scales> args(a, b, {}, c, split_k, m, n, k,
                                                            shape.stride_a, shape.stride_b, {},
                                                            shape.stride_c, scale_m, scale_n);
    problem.set_call(flatmm<Scales, Scales>,
                     flatmm_traits{settings.data_type, settings.warp_tile, persistent}, args);
  });

  std::ostringstream heading;
  heading << "Run Flatmm kernel with DataType = " << settings.data_type << " M =" << m
          << " N =" << n << " K =" << k << " StrideA =" << shape.stride_a
          << " StrideB =" << shape.stride_b << " StrideC =" << shape.stride_c << " : ";
  problem.heading = heading.str();
  problem.json = {
      {"name", "flatmm_basic"}, {"prec", settings.data_type}, {"M", m}, {"N", n}, {"K", k}};
  return problem;
}

}  // namespace

const Program& basic_program() {
  static const Program program{
      with_dense_flags({{"m", "256", "rows of A and C"},
                        {"n", "256", "rows of B, and columns of C"},
                        {"k", "128", "columns of A and B"},
                        {"persistent", "0", "1: a fixed number of blocks takes all tiles"},
                        {"init", "0", "0: uniform; 1: a ramp; 2: ones"}},
                       "flatmm_basic.json"),
      make_basic_problem};
  return program;
}

}  // namespace kiln::example
