// tile_example_grouped_flatmm: several products in one call, in any of three forms.
#include <algorithm>
#include <string>
#include <vector>

#include "programs/flags.hpp"

namespace kiln::example {

namespace {

enum class GroupedMode { kMasked, kContiguous, kList };

constexpr int kMostGroups = 1 << 16;
constexpr int kContiguousTile = 128;  // Upstream pads each group to its tile.

struct GroupedSizes {
  int count;
  std::vector<int> m, n, k;
  int split_k;
  Inputs inputs;
};

// One value for each group. `missing(i, last)` gives the i-th of those that the list lacks.
template <class Missing>
std::vector<int> read_sizes(const CommandLine& line, std::string_view name, int least, int count,
                            const Missing& missing) {
  std::vector<int> sizes = line.integers(name, least, kLargestSize);
  if (std::ssize(sizes) > count && !line.is_default(name)) {
    line.reject(name, "has more values than -group_count");
  }
  for (int i = 0; std::ssize(sizes) < count; ++i) sizes.push_back(missing(i, sizes.back()));
  sizes.resize(count);
  return sizes;
}

GroupedSizes read_grouped_sizes(const CommandLine& line, GroupedMode mode) {
  const int count = line.integer("group_count", 1, kMostGroups);
  const auto the_last = [](int /*i*/, int last) { return last; };
  GroupedSizes sizes{
      count,
      read_sizes(line, "Ms", 0, count, [](int i, int /*last*/) { return 256 + 64 * i; }),
      read_sizes(line, "Ns", 1, count, the_last),
      read_sizes(line, "Ks", 1, count, the_last),
      line.integer("split_k", 1, kMaxSplitK),
      {.pattern = read_pattern(line), .a = {-1, 1}, .scales = {-1, 1}}};
  for (const auto& [name, values] : {std::pair{"Ns", sizes.n}, {"Ks", sizes.k}}) {
    if (mode != GroupedMode::kList && std::ranges::count(values, values.front()) != count) {
      line.reject(name, "only -mode=general takes different values");
    }
  }
  if (mode != GroupedMode::kMasked && !line.is_default("max_m")) {
    line.reject("max_m", "is for -mode=masked");
  }
  return sizes;
}

template <class Args>
void set_grouped_call(Problem& problem, const GroupedSizes& sizes, const Args& args) {
  const Settings& settings = problem.settings;
  problem.set_call(
      grouped_flatmm<Args>,
      grouped_flatmm_traits{settings.name.data_type, settings.name.warp_tile, sizes.count}, args);
}

// One A and one C of `rows` rows serve all groups.
const Operands& add_stacked(Problem& problem, const CommandLine& line, const GroupedSizes& sizes,
                            std::int64_t rows) {
  const int n = sizes.n.front();
  if (std::int64_t{sizes.count} * n > kLargestSize)
    line.reject("Ns", "makes more than 2^30 rows in all");
  problem.add_product(
      with_strides({rows, rows, sizes.count, n, sizes.k.front(), n}, line, problem.settings),
      sizes.inputs);
  return problem.products.front();
}

auto grouped_answer(int m, Grouping grouping, const std::vector<int>& indices) {
  return [=](GemmArgs args, reference::GemmArithmetic arithmetic) {
    args.m = m;
    args.groups = {grouping, indices.data()};
    return reference::gemm(args, arithmetic);
  };
}

void add_masked(Problem& problem, const CommandLine& line, const GroupedSizes& sizes) {
  const int m = line.integer("max_m", 1, kLargestSize / sizes.count);
  if (std::ranges::max(sizes.m) > m)
    line.reject("Ms", "a group has more rows than -max_m=" + std::to_string(m));
  const Operands& operands = add_stacked(problem, line, sizes, m * sizes.count);
  problem.answer = grouped_answer(m, Grouping::kMasked, sizes.m);
  with_scale_type(problem.settings.scaled, [&]<class Scales>(Scales) {
    const ProductShape& shape = operands.shape;
    const auto& [a, b, c, scale_m, scale_n] = operands.device;
    set_grouped_call(
        problem, sizes,
        ck_tile::MaskedGroupedFlatmmHostArgs<Scales, Scales>(
            problem.pool.upload(sizes.m), sizes.count, m, shape.n, shape.k, a, shape.stride_a, b,
            shape.stride_b, {}, {}, c, shape.stride_c, sizes.split_k, scale_m, scale_n));
  });
}

void add_contiguous(Problem& problem, const CommandLine& line, const GroupedSizes& sizes) {
  const auto padded = [](int rows) {
    return ck_tile::integer_divide_ceil(rows, kContiguousTile) * kContiguousTile;
  };
  int m = 0;
  for (const int rows : sizes.m) {
    if (padded(rows) > kLargestSize - m) line.reject("Ms", "makes more than 2^30 rows in all");
    m += padded(rows);
  }
  std::vector<int> row_groups;
  for (int g = 0; g < sizes.count; ++g) {
    row_groups.insert(row_groups.end(), sizes.m[g], g);
    row_groups.insert(row_groups.end(), padded(sizes.m[g]) - sizes.m[g], -1);
  }
  const Operands& operands = add_stacked(problem, line, sizes, m);
  problem.heading = "Total M: " + std::to_string(m) + '\n';
  problem.answer = grouped_answer(m, Grouping::kRowIndices, row_groups);
  with_scale_type(problem.settings.scaled, [&]<class Scales>(Scales) {
    const ProductShape& shape = operands.shape;
    const auto& [a, b, c, scale_m, scale_n] = operands.device;
    set_grouped_call(problem, sizes,
                     ck_tile::ContiguousGroupedFlatmmHostArgs<Scales, Scales>(
                         problem.pool.upload(row_groups), m, shape.n, shape.k, a, shape.stride_a, b,
                         shape.stride_b, {}, {}, c, shape.stride_c, sizes.split_k, scale_m,
                         {scale_n, sizes.count * shape.n}));
  });
}

void add_list(Problem& problem, const CommandLine& line, const GroupedSizes& sizes) {
  for (int g = 0; g < sizes.count; ++g) {
    const int m = sizes.m[g];
    problem.add_product(
        with_strides({m, m, 1, sizes.n[g], sizes.k[g], sizes.n[g]}, line, problem.settings),
        sizes.inputs);
  }
  problem.answer = reference::gemm;
  const auto array_of = [&](const auto& field) {
    std::vector<decltype(field(problem.products.front()))> values;
    for (const Operands& operands : problem.products) values.push_back(field(operands));
    return problem.pool.upload(values);
  };
  with_scale_type(problem.settings.scaled, [&]<class Scales>(Scales) {
    set_grouped_call(
        problem, sizes,
        ck_tile::GroupedFlatmmHostArgs<Scales, Scales>(
            sizes.count, problem.pool.upload(sizes.m), problem.pool.upload(sizes.n),
            problem.pool.upload(sizes.k), array_of([](const Operands& x) { return x.device.a; }),
            array_of([](const Operands& x) { return x.shape.stride_a; }),
            array_of([](const Operands& x) { return x.device.b; }),
            array_of([](const Operands& x) { return x.shape.stride_b; }), {}, {},
            array_of([](const Operands& x) { return x.device.c; }),
            array_of([](const Operands& x) { return x.shape.stride_c; }), sizes.split_k,
            array_of([](const Operands& x) { return Scales(x.device.scale_m); }),
            array_of([](const Operands& x) { return Scales(x.device.scale_n); })));
  });
}

Problem make_grouped_problem(const CommandLine& line) {
  using enum GroupedMode;
  const auto mode = line.choice<GroupedMode>(
      "mode", {{"masked", kMasked}, {"contiguous", kContiguous}, {"general", kList}});
  const GroupedSizes sizes = read_grouped_sizes(line, mode);
  Problem problem = start_dense_problem(line, upstream::FlatmmKernel::kGrouped);
  (mode == kMasked       ? add_masked
   : mode == kContiguous ? add_contiguous
                         : add_list)(problem, line, sizes);
  for (int g = 0; g < sizes.count; ++g) {
    const double m = sizes.m[g], n = sizes.n[g], k = sizes.k[g];
    if (m > 0) problem.count_work(2 * m * n * k, m * k, n * k, m * n);
  }
  problem.heading += "Perf: ";
  problem.trailer = "Grouped Gemm";
  problem.json = {{"name", "grouped_flatmm"},
                  {"prec", problem.settings.name.data_type},
                  {"mode", line.text("mode")},
                  {"group_count", sizes.count}};
  return problem;
}

}  // namespace

const Program& grouped_program() {
  static const Program program{
      with_common_flags(
          with_prec_flags(
              {{"mode", "masked", "masked, contiguous, or general for a list"},
               {"group_count", "3", "the products"},
               {"Ms", "1,1,1", "each group's rows; missing ones are 256, 320 and so on"},
               {"Ns", "5120,5120,5120", "each group's N; the last repeats"},
               {"Ks", "6144,6144,6144", "each group's K; the last repeats"},
               {"max_m", "4096", "the rows that a masked group has room for"},
               {"init", "0", "0: uniform; 1: ones"}}),
          "grouped_flatmm.json"),
      make_grouped_problem};
  return program;
}

}  // namespace kiln::example
