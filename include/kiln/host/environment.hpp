// The environment variables that steer dispatch. Each is read once.
#pragma once

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "kiln/status.hpp"
#include "kiln/types.hpp"

namespace kiln::host {

struct Environment {
  Status status;  // Not ok if a variable holds something that it cannot.
  bool log = false;
  bool check = false;
  Pipeline pipeline = Pipeline::kAuto;
  std::FILE* trace = nullptr;  // Open until the process ends.
};

inline std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline Environment read_environment() {
  Environment result;
  const auto refuse = [&](const char* name, std::string_view value, const char* choices) {
    result.status = invalid_argument(name, '\'' + std::string(value) + "' is not " + choices);
  };

  const auto is_on = [&](const char* name) {
    const std::string_view value = environment_variable(name);
    if (!value.empty() && value != "0" && value != "1") refuse(name, value, "0 or 1");
    return value == "1";
  };
  result.log = is_on("KILN_LOG");
  result.check = is_on("KILN_CHECK");

  const std::string_view pipeline = environment_variable("KILN_PIPELINE");
  if (pipeline == "v2") {
    result.pipeline = Pipeline::kV2;
  } else if (pipeline == "v3") {
    result.pipeline = Pipeline::kV3;
  } else if (!pipeline.empty() && pipeline != "auto") {
    refuse("KILN_PIPELINE", pipeline, "auto, v2 or v3");
  }

  // Unbuffered appends: each line is one write, so that other processes' lines cannot cut into it.
  if (const std::string path(environment_variable("KILN_TRACE")); !path.empty()) {
    result.trace = std::fopen(path.c_str(), "ae");
    if (result.trace == nullptr || std::setvbuf(result.trace, nullptr, _IONBF, 0) != 0) {
      const char* reason = std::strerror(errno);
      result.status = invalid_argument("KILN_TRACE", "cannot append to '" + path + "': " + reason);
    }
  }
  return result;
}

inline const Environment& environment() {
  static const Environment result = read_environment();
  return result;
}

}  // namespace kiln::host
