// Runs the stages on CPU threads or on the GPU. The two differ only in where memory lies and in
// who takes an item.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "kiln/reference/device_buffer.hpp"
#include "problem.hpp"
#include "stages.hpp"

namespace kiln::reference {
namespace {

class Cpu {
 public:
  static constexpr std::int64_t kChunkScores = 1 << 20;

  template <class T>
  const T* input(const std::vector<T>& host) {
    return host.data();
  }

  template <class T>
  T* output(std::size_t size) {
    return reinterpret_cast<T*>(buffers_.emplace_back(size * sizeof(T)).data());
  }

  // Neighbouring items share a strip, which so stays in the cache.
  template <class Stage>
  void run(const Chunk& chunk, int rows, int strips) {
    const int workers = std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, rows);
    const auto work = [&](std::int64_t worker) {
      const auto first = static_cast<int>(rows * worker / workers);
      const auto end = static_cast<int>(rows * (worker + 1) / workers);
      for (int strip = 0; strip < strips; ++strip) {
        for (int row = first; row < end; ++row) Stage::run(chunk, row, strip);
      }
    };
    std::vector<std::jthread> threads;
    for (int worker = 1; worker < workers; ++worker) threads.emplace_back(work, worker);
    work(0);
  }

  template <class T>
  static std::vector<T> fetch(const T* data, std::size_t size) {
    return {data, data + size};
  }

 private:
  std::deque<std::vector<std::byte>> buffers_;
};

#if defined(KILN_BACKEND_EMULATOR)

using DeviceProcessor = Cpu;

#else

constexpr int kThreads = 64;

template <class Stage>
__global__ void run_stage(Chunk chunk, int rows, int strips) {
#if defined(KILN_BACKEND_HIP)
  const auto item = __builtin_amdgcn_workgroup_id_x() * kThreads + __builtin_amdgcn_workitem_id_x();
#else
  const auto item = blockIdx.x * kThreads + threadIdx.x;
#endif
  const auto strip = static_cast<int>(item / rows);
  if (strip < strips) Stage::run(chunk, static_cast<int>(item % rows), strip);
}

class DeviceProcessor {
 public:
  static constexpr std::int64_t kChunkScores = 1 << 24;

  template <class T>
  const T* input(const std::vector<T>& host) {
    const auto& buffer = buffers_.emplace_back(host.size() * sizeof(T));
    if (!host.empty()) throw_if_error(runtime::copy(buffer.data(), host.data(), buffer.bytes()));
    return reinterpret_cast<const T*>(buffer.data());
  }

  template <class T>
  T* output(std::size_t size) {
    return reinterpret_cast<T*>(buffers_.emplace_back(size * sizeof(T)).data());
  }

  template <class Stage>
  void run(Chunk chunk, int rows, int strips) {
    const dim3 blocks((rows * strips + kThreads - 1) / kThreads);
    void* arguments[] = {&chunk, &rows, &strips};
    const auto error = KILN_GPU(LaunchKernel)(reinterpret_cast<const void*>(&run_stage<Stage>),
                                              blocks, dim3(kThreads), arguments, 0, nullptr);
    throw_if_error(runtime::check(error, "launching the reference"));
  }

  template <class T>
  static std::vector<T> fetch(const T* data, std::size_t size) {
    std::vector<T> host(size);
    throw_if_error(runtime::copy(host.data(), data, size * sizeof(T)));
    return host;
  }

 private:
  std::deque<DeviceBuffer<std::byte>> buffers_;
};

#endif

template <class Machine>
Solution evaluate_on(const Problem& problem) {
  const std::int64_t rows = std::ssize(problem.rows);
  const std::int64_t outputs = rows * problem.settings.head_dim_v;
  const std::int64_t pitch = whole_strips(std::max(problem.max_seqlen_k, 1));
  const std::int64_t chunk_rows = std::clamp<std::int64_t>(Machine::kChunkScores / pitch, 1, rows);
  const auto key_strips = static_cast<int>(pitch / kStrip);
  const auto value_strips = static_cast<int>(whole_strips(problem.settings.head_dim_v) / kStrip);

  Machine machine;
  Chunk chunk{.settings = problem.settings,
              .rows = machine.input(problem.rows),
              .q = machine.input(problem.q),
              .k = machine.input(problem.k),
              .v = machine.input(problem.v),
              .bias = machine.input(problem.bias),
              .o = machine.template output<double>(outputs),
              .companion_o = machine.template output<double>(outputs),
              .totals = machine.template output<RowTotals>(rows),
              .pitch = pitch,
              .p = machine.template output<double>(chunk_rows * pitch),
              .companion_p = machine.template output<double>(chunk_rows * pitch),
              .first_row = 0};
  for (; chunk.first_row < rows; chunk.first_row += chunk_rows) {
    const auto count = static_cast<int>(std::min(chunk_rows, rows - chunk.first_row));
    machine.template run<MultiplyKeys>(chunk, count, key_strips);
    machine.template run<Softmax>(chunk, count, 1);
    machine.template run<MultiplyValues>(chunk, count, value_strips);
  }
  return {Machine::fetch(chunk.o, outputs), Machine::fetch(chunk.companion_o, outputs),
          Machine::fetch(chunk.totals, rows)};
}

}  // namespace

Solution evaluate(const Problem& problem, Processor processor) {
  if (problem.rows.empty()) return {};
  return processor == Processor::kCpu ? evaluate_on<Cpu>(problem)
                                      : evaluate_on<DeviceProcessor>(problem);
}

}  // namespace kiln::reference
