#include "programs/flags.hpp"

#include <iostream>
#include <string>

namespace kiln::example {

namespace {

void check_layouts(const CommandLine& line) {
  for (const std::string_view name : {"a_layout", "b_layout", "c_layout"}) {
    if (!line.is_default(name)) line.reject(name, "only -a_layout=R -b_layout=C -c_layout=R works");
  }
}

int read_stride(const CommandLine& line, std::string_view name, int columns) {
  if (line.text(name).empty() || line.integer(name, 0) == 0) return columns;
  return line.integer(name, columns);
}

}  // namespace

std::vector<Flag> with_common_flags(std::initializer_list<Flag> own, std::string_view json_file) {
  std::vector<Flag> flags(own);
  flags.insert(flags.end(),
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
  return flags;
}

std::vector<Flag> with_dense_flags(std::initializer_list<Flag> own, std::string_view json_file) {
  std::vector<Flag> flags = with_common_flags(own, json_file);
  flags.insert(
      flags.begin() + std::ssize(own),
      {
          {"prec", "fp8", upstream::kFlatmmTypeNames},
          {"scale", "0", "scales for each token and channel, with an 8-bit type"},
          {"split_k", "1", "the parts that each sum is cut into; 1 leaves it to the library"},
          {"stride_a", "0", "between A's rows; 0 is no padding"},
          {"stride_b", "0", "between B's, before its shuffle"},
          {"stride_c", "0", "between C's"},
          {"wave_tile", "16", "32 asserts that -warp_tile is 1 or 3"},
          {"v", "1", "0: no check; 1 or 2: check on the CPU"},
          {"repeat", "100", "timed runs"},
      });
  return flags;
}

Problem start_problem(const CommandLine& line, std::string_view check_flag, bool dense_shuffle) {
  Settings settings{.run = read_run_options(line, check_flag),
                    .data_type = line.text("prec"),
                    .warp_tile = line.integer("warp_tile", 0, upstream::kLastWarpTile),
                    .format = {},
                    .scaled = line.boolean("scale"),
                    .has_workspace = line.boolean("workspace")};
  if (upstream::find_flatmm_format(settings.data_type) == nullptr) {
    line.misread("prec", std::string("expected ") + upstream::kFlatmmTypeNames);
  }
  check_layouts(line);
  reference::throw_if_error(upstream::resolve_flatmm_format(
      settings.data_type, settings.warp_tile, dense_shuffle, nullptr, settings.format));
  if (settings.run.checker == reference::Processor::kDevice) {
    std::cerr << "warning: -" << check_flag << "=2: the reference runs on the CPU\n";
  }
  return {settings, read_random(line)};
}

Problem start_dense_problem(const CommandLine& line, bool dense_shuffle) {
  Problem problem = start_problem(line, "v", dense_shuffle);
  const Settings& settings = problem.settings;
  if (settings.scaled && bytes_of(settings.format.a) > 1) {
    line.reject("scale", "needs an 8-bit -prec");
  }
  const int wave_tile = line.choice<int>("wave_tile", {{"16", 16}, {"32", 32}});
  if (wave_tile > upstream::warp_tile_rows(settings.warp_tile)) {
    line.reject("wave_tile", "needs -warp_tile=1 or 3");
  }
  return problem;
}

ProductShape with_strides(ProductShape shape, const CommandLine& line,
                          const std::string_view (&flags)[3]) {
  shape.stride_a = read_stride(line, flags[0], shape.k);
  shape.stride_b = read_stride(line, flags[1], shape.k);
  shape.stride_c = read_stride(line, flags[2], shape.c_columns);
  return shape;
}

}  // namespace kiln::example
