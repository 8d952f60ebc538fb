#include "harness/report.hpp"

#include <cerrno>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <limits>
#include <sstream>
#include <system_error>

#include "harness/command_line.hpp"

namespace kiln::example {

namespace {

struct JsonValueWriter {
  std::ostream& out;

  void operator()(const std::string& text) const { out << '"' << text << '"'; }
  void operator()(auto number) const { out << number; }
};

const char* verification_text(std::optional<bool> valid) {
  if (!valid) return "skipped";
  return *valid ? "pass" : "fail";
}

}  // namespace

Performance performance_of(const Work& work, double milliseconds) {
  if (milliseconds <= 0) return {0, 0, 0};  // An empty call launches nothing.
  return {milliseconds, work.flops / milliseconds * 1e-9, work.bytes / milliseconds * 1e-6};
}

std::ostream& operator<<(std::ostream& out, const Performance& performance) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(3) << ", " << performance.milliseconds << " ms, "
       << std::setprecision(2) << performance.tflops << " TFlops, "
       << performance.gigabytes_per_second << " GB/s";
  return out << text.str();
}

int report_failure(const Status& status) {
  const bool refused =
      status.code() == StatusCode::kUnsupported || status.code() == StatusCode::kInvalidArgument;
  std::cout << (refused ? ", not supported yet\n" : "\n") << std::flush;
  std::cerr << "error: " << status.message() << '\n';
  return kExitFailure;
}

void write_json(const std::string& path, const std::vector<JsonField>& fields,
                std::optional<bool> valid, const Performance& performance) {
  std::ofstream file(path);
  file << std::setprecision(std::numeric_limits<float>::max_digits10) << '{';
  for (const auto& [key, value] : fields) {
    file << '"' << key << "\":";
    std::visit(JsonValueWriter{file}, value);
    file << ',';
  }
  file << R"("verification":")" << verification_text(valid) << R"(","perf":[{"time":)"
       << performance.milliseconds << R"(,"tflops":)" << performance.tflops << R"(,"gbytes":)"
       << performance.gigabytes_per_second << "}]}\n";
  file.close();
  if (!file) {
    throw std::system_error(errno, std::generic_category(), "-jsonfile=" + path + ": cannot write");
  }
}

}  // namespace kiln::example
