#include "programs/flags.hpp"

#include <algorithm>
#include <initializer_list>
#include <iostream>
#include <numeric>
#include <string>
#include <utility>

namespace kiln::example {

namespace {

std::vector<Flag> with_flags(std::vector<Flag> own, std::initializer_list<Flag> more) {
  for (const Flag& flag : more) {
    if (std::ranges::find(own, flag.name, &Flag::name) == own.end()) own.push_back(flag);
  }
  return own;
}

void check_layouts(const CommandLine& line) {
  for (const std::string_view name : {"a_layout", "b_layout", "c_layout"}) {
    if (!line.is_default(name)) line.reject(name, "only -a_layout=R -b_layout=C -c_layout=R works");
  }
}

int read_stride(const CommandLine& line, std::string_view name, int columns, DataType type) {
  if (line.text(name).empty() || line.integer(name, 0) == 0) return columns;
  const int stride = line.integer(name, columns);
  if (const int unit = 8 / std::gcd(bits_of(type), 8); stride % unit != 0) {
    line.reject(name, "must be a multiple of " + std::to_string(unit) +
                          ", so that rows start at whole bytes");
  }
  return stride;
}

Problem start(const CommandLine& line, std::string_view check_flag,
              const upstream::FlatmmFormatName& name) {
  Settings settings{.run = read_run_options(line, check_flag),
                    .name = name,
                    .format = {},
                    .has_workspace = line.boolean("workspace")};
  check_layouts(line);
  reference::throw_if_error(upstream::resolve_flatmm_format(name, nullptr, settings.format));
  if (settings.run.checker == reference::Processor::kDevice) {
    std::cerr << "warning: -" << check_flag << "=2: the reference runs on the CPU\n";
  }
  return {settings, read_random(line)};
}

std::string read_mx_type(const CommandLine& line, bool is_mixed) {
  const std::string_view flag = is_mixed ? "mixed_prec" : "mx_prec";
  std::string name = line.text(flag);
  if (!is_mixed && name.find('x') == std::string::npos) name += 'x' + name;
  const upstream::FlatmmFormat* format = upstream::find_format(upstream::kMxFlatmmFormats, name);
  if (format == nullptr || (bits_of(format->a) > 8) != is_mixed) {
    line.misread(flag, std::string("expected ") +
                           (is_mixed ? upstream::kMixedTypeNames : upstream::kMxTypeNames));
  }
  return name;
}

// By default, where upstream's shuffle is not the fastest.
bool read_native_layout(const CommandLine& line) {
  if (!line.is_default("native_layout")) return line.boolean("native_layout");
  Device device;
  reference::throw_if_error(upstream::device_holding(nullptr, device));
  return fastest_layout({DataType::kE2m1, Scaling::kMx}, family_of(device.target)) !=
         WeightLayout::kStripes16;
}

}  // namespace

std::vector<Flag> with_common_flags(std::vector<Flag> own, std::string_view json_file) {
  return with_flags(std::move(own),
                    {
                        {"a_layout", "R", "A is row-major"},
                        {"b_layout", "C", "B is column-major, before its shuffle"},
                        {"c_layout", "R", "C is row-major"},
                        {"warp_tile", "0",
                         "how B is shuffled: for 16x16 tiles with 0 or 2, for 32x32 with 1 or 3"},
                        {"warmup", "50", "runs before the timed ones"},
                        {"timer", "gpu", "gpu or cpu"},
                        {"workspace", "1", "give the call the workspace that it asks for"},
                        {"seed", "11939", "of the inputs; 0 draws one"},
                        {"kname", "0", "print the kernel's name"},
                        {"json", "0", "also write the result as JSON"},
                        {"jsonfile", json_file, "where to"},
                    });
}

std::vector<Flag> with_dense_flags(std::vector<Flag> own) {
  return with_flags(
      std::move(own),
      {
          {"split_k", "1", "the parts that each sum is cut into; 1 leaves it to the library"},
          {"stride_a", "0", "between A's rows; 0 is no padding"},
          {"stride_b", "0", "between B's, before its shuffle"},
          {"stride_c", "0", "between C's"},
          {"v", "1", "0: no check; 1 or 2: check on the CPU"},
          {"repeat", "100", "timed runs"},
      });
}

std::vector<Flag> with_prec_flags(std::vector<Flag> own) {
  return with_dense_flags(with_flags(
      std::move(own), {{"prec", "fp8", upstream::kFlatmmTypeNames},
                       {"scale", "0", "scales for each token and channel, with an 8-bit type"},
                       {"wave_tile", "16", "32 asserts that -warp_tile is 1 or 3"}}));
}

std::vector<Flag> with_mx_flags(std::vector<Flag> own) {
  return with_flags(
      std::move(own),
      {{"warp_tile", "0", "0 or 1, which have the same shuffle"},
       {"native_layout", "", "0: upstream's shuffle; 1: Kiln's; empty: 0 where that is as fast"}});
}

Problem start_problem(const CommandLine& line, std::string_view check_flag,
                      upstream::FlatmmKernel kernel) {
  if (upstream::find_format(upstream::kFlatmmFormats, line.text("prec")) == nullptr) {
    line.misread("prec", std::string("expected ") + upstream::kFlatmmTypeNames);
  }
  Problem problem =
      start(line, check_flag,
            {line.text("prec"), line.integer("warp_tile", 0, upstream::kLastWarpTile), kernel});
  problem.settings.scaled = line.boolean("scale");
  return problem;
}

Problem start_dense_problem(const CommandLine& line, upstream::FlatmmKernel kernel) {
  Problem problem = start_problem(line, "v", kernel);
  const Settings& settings = problem.settings;
  if (settings.scaled && bytes_of(settings.format.a) > 1) {
    line.reject("scale", "needs an 8-bit -prec");
  }
  const int wave_tile = line.choice<int>("wave_tile", {{"16", 16}, {"32", 32}});
  if (wave_tile > upstream::warp_tile_rows(settings.name.warp_tile)) {
    line.reject("wave_tile", "needs -warp_tile=1 or 3");
  }
  return problem;
}

Problem start_mx_problem(const CommandLine& line, std::string_view check_flag,
                         upstream::FlatmmKernel kernel, bool is_mixed) {
  return start(
      line, check_flag,
      {read_mx_type(line, is_mixed), line.integer("warp_tile", 0, upstream::kLastMxWarpTile),
       kernel, read_native_layout(line)});
}

Pattern read_pattern(const CommandLine& line) {
  return line.choice<Pattern>("init", {{"0", Pattern::kUniform}, {"1", Pattern::kOnes}});
}

int read_depth(const CommandLine& line, std::string_view name, const Settings& settings) {
  const int k = line.integer(name, 1, kLargestSize);
  if (settings.format.mx && k % kMxBlock != 0) line.reject(name, "must be a multiple of 32");
  return k;
}

ProductShape with_strides(ProductShape shape, const CommandLine& line, const Settings& settings,
                          const std::string_view (&flags)[3]) {
  shape.stride_a = read_stride(line, flags[0], shape.k, settings.format.a);
  shape.stride_b = read_stride(line, flags[1], shape.k, settings.format.b);
  shape.stride_c = read_stride(line, flags[2], shape.c_columns, settings.format.c);
  return shape;
}

}  // namespace kiln::example
