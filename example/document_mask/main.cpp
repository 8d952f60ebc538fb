// Packs ever more documents into one sequence. Checks each result against float64, and times it.
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <string_view>
#include <vector>

#include "document_mask.hpp"
#include "kiln/host/runtime.hpp"
#include "kiln/numeric/float16.hpp"
#include "kiln/reference/attention.hpp"
#include "kiln/reference/device_buffer.hpp"

namespace {

using kiln::reference::DeviceBuffer;
using kiln::reference::throw_if_error;
using Values = std::vector<kiln::Bf16>;

constexpr bool kEmulated = std::string_view(kiln::runtime::kBackendName) == "emulator";
constexpr int kTokens = kEmulated ? 1024 : 16384;
constexpr int kHeads = kEmulated ? 1 : 16;
constexpr int kRuns = kEmulated ? 1 : 20;
constexpr int kHeadDim = 128;
constexpr int kHeadElements = kTokens * kHeadDim;

Values draw_values(std::mt19937& random) {
  std::normal_distribution<float> normal;
  Values values(std::size_t{kHeads} * kHeadElements);
  for (kiln::Bf16& value : values) value = kiln::Bf16::from_float(normal(random));
  return values;
}

// Where each document begins, and then the end. Their lengths differ, and fit no tile.
std::vector<std::int32_t> draw_starts(int documents, std::mt19937& random) {
  const int mean = kTokens / documents;
  std::uniform_int_distribution<int> shift(-mean / 4, mean / 4);
  std::vector<std::int32_t> starts{0};
  for (int i = 1; i < documents; ++i) starts.push_back(i * mean + shift(random));
  starts.push_back(kTokens);
  return starts;
}

kiln::AttentionArgs make_args(const void* q, const void* k, const void* v, void* o) {
  return {.dtype = kiln::DataType::kBf16,
          .batch = 1,
          .num_heads_q = kHeads,
          .num_heads_kv = kHeads,
          .head_dim_qk = kHeadDim,
          .head_dim_v = kHeadDim,
          .queries = {.max_length = kTokens},
          .keys = {.max_length = kTokens},
          .q = {q, 0, kHeadElements, kHeadDim},
          .k = {k, 0, kHeadElements, kHeadDim},
          .v = {v, 0, kHeadElements, kHeadDim},
          .o = {o, 0, kHeadElements, kHeadDim}};
}

// The first head must match plain attention in which each document is a sequence of its own.
kiln::reference::Verdict check(kiln::AttentionArgs host, const std::vector<std::int32_t>& starts) {
  host.batch = static_cast<int>(starts.size()) - 1;
  host.num_heads_q = host.num_heads_kv = 1;
  host.queries.starts = host.keys.starts = starts.data();
  const auto expected =
      kiln::reference::attention_forward(host, kiln::reference::Processor::kDevice);
  return kiln::reference::compare(expected, host);
}

float time_in_milliseconds(const kiln::AttentionArgs& args, const DocumentMask& mask) {
  kiln::runtime::Timer timer;
  float total = 0;
  for (int lap = kEmulated ? 1 : 0; lap < 2; ++lap) {  // The first warms a GPU up.
    throw_if_error(timer.start(nullptr));
    for (int run = 0; run < kRuns; ++run) throw_if_error(kiln::attention_forward(args, mask));
    throw_if_error(timer.stop(nullptr, total));
  }
  return total / kRuns;
}

bool run() {
  std::mt19937 random(1);
  const Values q = draw_values(random), k = draw_values(random), v = draw_values(random);
  const DeviceBuffer device_q(q), device_k(k), device_v(v);
  DeviceBuffer<kiln::Bf16> device_o(q.size());
  const auto args = make_args(device_q.data(), device_k.data(), device_v.data(), device_o.data());

  const kiln::ForwardChoice choice = kiln::explain_attention_forward(args, DocumentMask{});
  throw_if_error(choice.status);
  std::printf("%d tokens, %d heads: %s\n", kTokens, kHeads, choice.chosen->name);
  std::printf("documents  visible         ms   TFlops  valid\n");

  bool all_valid = true;
  for (const int count : {1, 4, 16, 64}) {
    const std::vector<std::int32_t> starts = draw_starts(count, random);
    std::vector<std::int32_t> documents;
    double pairs = 0;
    for (int i = 0; i < count; ++i) {
      documents.resize(starts[i + 1], i);
      const double length = starts[i + 1] - starts[i];
      pairs += length * length;
    }
    const DeviceBuffer device_documents(documents);

    device_o.fill_bytes(0xff);
    const float time = time_in_milliseconds(args, {{}, device_documents.data()});
    Values o = device_o.download();
    const auto verdict = check(make_args(q.data(), k.data(), v.data(), o.data()), starts);
    std::printf("%9d  %6.1f%%  %9.3f  %7.1f  %s%s\n", count, 100 * pairs / kTokens / kTokens, time,
                4 * pairs * kHeads * kHeadDim / time / 1e9,
                verdict.ok() ? "y" : "n: ", verdict.failure.c_str());
    all_valid &= verdict.ok();
  }
  return all_valid;
}

}  // namespace

int main() try { return run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "document_mask: %s\n", error.what());
  return 1;
}
