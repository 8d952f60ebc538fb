// The flags that say how an example runs, whatever its operation.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ck_tile/host/stream_config.hpp"
#include "harness/command_line.hpp"
#include "harness/report.hpp"
#include "kiln/reference/attention.hpp"

namespace kiln::example {

struct RunOptions {
  std::optional<reference::Processor> checker;  // -v
  ck_tile::stream_config stream;                // -kname, -warmup, -repeat, -timer
  std::optional<std::string> json_path;         // -json, -jsonfile
};

// `check_flag` is the name that the program has for -v.
RunOptions read_run_options(const CommandLine& line, std::string_view check_flag = "v");

// Throws if there is no GPU, and warns before the emulator takes on minutes of work.
void check_device(const RunOptions& options, const Work& work);

// Ends the output line, writes the JSON file and returns the exit code. With -v it first calls
// `find_faults`, which gives a line for each.
int conclude(const RunOptions& options, const Performance& performance,
             const std::vector<JsonField>& fields, const std::function<std::string()>& find_faults);

}  // namespace kiln::example
