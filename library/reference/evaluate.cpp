// Runs the stages on CPU threads or on the GPU. The two differ only in where memory lies and in
// who takes an item. Outputs start as zeros.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "gradient_problem.hpp"
#include "gradient_stages.hpp"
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
    return host.empty() ? nullptr : host.data();
  }

  template <class T>
  T* output(std::size_t size) {
    return reinterpret_cast<T*>(buffers_.emplace_back(size * sizeof(T)).data());
  }

  // Neighbouring items share a strip, which so stays in the cache.
  template <class Stage, class Work>
  void run(const Work& chunk, int rows, int strips) {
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

template <class Stage, class Work>
__global__ void run_stage(Work chunk, int rows, int strips) {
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
    auto& buffer = buffers_.emplace_back(size * sizeof(T));
    buffer.fill_bytes(0);
    return reinterpret_cast<T*>(buffer.data());
  }

  template <class Stage, class Work>
  void run(Work chunk, int rows, int strips) {
    const dim3 blocks((rows * strips + kThreads - 1) / kThreads);
    void* arguments[] = {&chunk, &rows, &strips};
    const auto error =
        KILN_GPU(LaunchKernel)(reinterpret_cast<const void*>(&run_stage<Stage, Work>), blocks,
                               dim3(kThreads), arguments, 0, nullptr);
    throw_if_error(runtime::check(error, "launching the reference"));
  }

  template <class T>
  static std::vector<T> fetch(const T* data, std::size_t size) {
    std::vector<T> host(size);
    if (size > 0) throw_if_error(runtime::copy(host.data(), data, size * sizeof(T)));
    return host;
  }

 private:
  std::deque<DeviceBuffer<std::byte>> buffers_;
};

#endif

int strips_of(std::int64_t width) { return static_cast<int>(whole_strips(width) / kStrip); }

std::int64_t pitch_of(const Problem& problem) {
  return whole_strips(std::max(problem.max_seqlen_k, 1));
}

template <class Machine>
std::int64_t chunk_rows_of(const Problem& problem) {
  return std::max<std::int64_t>(
      std::min(Machine::kChunkScores / pitch_of(problem), std::ssize(problem.rows)), 1);
}

template <class Machine>
Chunk first_chunk(Machine& machine, const Problem& problem) {
  const std::size_t outputs = problem.rows.size() * problem.settings.head_dim_v;
  const std::int64_t scores = chunk_rows_of<Machine>(problem) * pitch_of(problem);
  return {.settings = problem.settings,
          .rows = machine.input(problem.rows),
          .q = machine.input(problem.q),
          .k = machine.input(problem.k),
          .v = machine.input(problem.v),
          .bias = machine.input(problem.bias),
          .o = machine.template output<double>(outputs),
          .companion_o = machine.template output<double>(outputs),
          .totals = machine.template output<RowTotals>(problem.rows.size()),
          .pitch = pitch_of(problem),
          .p = machine.template output<double>(scores),
          .companion_p = machine.template output<double>(scores),
          .first_row = 0};
}

template <class Machine>
Solution evaluate_on(const Problem& problem) {
  const std::int64_t rows = std::ssize(problem.rows);
  const std::int64_t outputs = rows * problem.settings.head_dim_v;
  const std::int64_t chunk_rows = chunk_rows_of<Machine>(problem);

  Machine machine;
  Chunk chunk = first_chunk(machine, problem);
  for (; chunk.first_row < rows; chunk.first_row += chunk_rows) {
    const auto count = static_cast<int>(std::min(chunk_rows, rows - chunk.first_row));
    machine.template run<MultiplyKeys>(chunk, count, strips_of(chunk.pitch));
    machine.template run<Softmax>(chunk, count, 1);
    machine.template run<MultiplyValues>(chunk, count, strips_of(chunk.settings.head_dim_v));
  }
  return {Machine::fetch(chunk.o, outputs), Machine::fetch(chunk.companion_o, outputs),
          Machine::fetch(chunk.totals, rows)};
}

template <class Machine>
GradientSolution evaluate_on(const GradientProblem& problem) {
  const std::vector<Column>& columns = problem.columns;
  const std::int64_t rows = std::ssize(problem.scores.rows);
  const std::int64_t chunk_rows = chunk_rows_of<Machine>(problem.scores);
  const int head_dim_qk = problem.scores.settings.head_dim_qk;
  const int head_dim_v = problem.scores.settings.head_dim_v;
  const std::int64_t dbias_size = problem.dbias_rows.empty() ? 0 : problem.dbias_rows.back();

  Machine machine;
  const auto twin = [&](std::size_t size) {
    return Twin{machine.template output<double>(size), machine.template output<double>(size)};
  };
  GradientChunk chunk{
      .scores = first_chunk(machine, problem.scores),
      .mirror = first_chunk(machine, problem.mirror),
      .cap_slopes = machine.template output<double>(chunk_rows * pitch_of(problem.scores)),
      .dbias_rows = machine.input(problem.dbias_rows),
      .doubts = machine.input(problem.doubts),
      .dbias = twin(dbias_size),
      .dsink = twin(rows)};
  const Column* all_columns = machine.input(columns);
  const Twin dk = twin(columns.size() * head_dim_qk);
  const Twin dv = twin(columns.size() * head_dim_v);

  for (std::int64_t first = 0; first < rows; first += chunk_rows) {
    const std::int64_t end = std::min(first + chunk_rows, rows);
    const auto count = static_cast<int>(end - first);
    chunk.scores.first_row = chunk.mirror.first_row = first;
    machine.template run<MultiplyKeys>(chunk.scores, count, strips_of(chunk.scores.pitch));
    machine.template run<MultiplyKeys>(chunk.mirror, count, strips_of(chunk.mirror.pitch));
    machine.template run<Differentiate>(chunk, count, 1);
    machine.template run<MultiplyValues>(chunk.mirror, count, strips_of(head_dim_qk));

    const auto from = std::ranges::upper_bound(columns, first, {}, &Column::end_row);
    const auto to = std::ranges::lower_bound(columns, end, {}, &Column::first_row);
    const auto add = [&](const Chunk& weights, const double* x, int width, Twin sums) {
      const ColumnSums work{weights, end, x, width, all_columns, from - columns.begin(), sums};
      machine.template run<MultiplyColumns>(work, static_cast<int>(to - from), strips_of(width));
    };
    if (from >= to) continue;
    add(chunk.mirror, chunk.scores.q, head_dim_qk, dk);
    add(chunk.scores, chunk.mirror.q, head_dim_v, dv);
  }

  const Twin dq{chunk.mirror.o, chunk.mirror.companion_o};
  const auto fetch = [&](double* Twin::* which) -> Gradients {
    return {Machine::fetch(dq.*which, rows * head_dim_qk),
            Machine::fetch(dk.*which, columns.size() * head_dim_qk),
            Machine::fetch(dv.*which, columns.size() * head_dim_v),
            Machine::fetch(chunk.dbias.*which, dbias_size),
            Machine::fetch(chunk.dsink.*which, rows)};
  };
  return {fetch(&Twin::exact), fetch(&Twin::companion)};
}

}  // namespace

Solution evaluate(const Problem& problem, Processor processor) {
  if (problem.rows.empty()) return {};
  return processor == Processor::kCpu ? evaluate_on<Cpu>(problem)
                                      : evaluate_on<DeviceProcessor>(problem);
}

GradientSolution evaluate(const GradientProblem& problem, Processor processor) {
  return processor == Processor::kCpu ? evaluate_on<Cpu>(problem)
                                      : evaluate_on<DeviceProcessor>(problem);
}

}  // namespace kiln::reference
