// The environment variables that steer dispatch. Each is read once.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "kiln/attention.hpp"

namespace kiln::host {

struct Environment {
  Status status;  // Not ok if a variable holds something that it cannot.
  bool log = false;
  Pipeline pipeline = Pipeline::kAuto;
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

  const std::string_view log = environment_variable("KILN_LOG");
  result.log = log == "1";
  if (!result.log && !log.empty() && log != "0") refuse("KILN_LOG", log, "0 or 1");

  const std::string_view pipeline = environment_variable("KILN_PIPELINE");
  if (pipeline == "v2") {
    result.pipeline = Pipeline::kV2;
  } else if (pipeline == "v3") {
    result.pipeline = Pipeline::kV3;
  } else if (!pipeline.empty() && pipeline != "auto") {
    refuse("KILN_PIPELINE", pipeline, "auto, v2 or v3");
  }
  return result;
}

inline const Environment& environment() {
  static const Environment result = read_environment();
  return result;
}

}  // namespace kiln::host
