// The host's side: options, the limits of a launch, and spreading its clusters over CPU threads.
#include "kiln/arch/emulator/device.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>

#include "built_targets.hpp"
#include "cluster.hpp"

namespace kiln::emulator {
namespace {

thread_local Options current_options;
thread_local Statistics latest_statistics;
thread_local std::int64_t all_bank_conflicts = 0;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): Kiln never sets one.
  return value != nullptr ? value : "";
}

Status find_built_target(const char* argument, std::string_view name, Target& target) {
  const auto parsed = parse_target(name);
  if (!parsed) {
    return invalid_argument(
        argument, join("unknown target \"", name, "\"; this build emulates ", kBuiltTargets));
  }
  if (join(",", kBuiltTargets, ",").find(join(",", name, ",")) == std::string::npos) {
    return {StatusCode::kUnsupported,
            join(argument, ": ", name, " was not built; GPU_TARGETS has ", kBuiltTargets)};
  }
  target = *parsed;
  return {};
}

Status current_seed(std::uint64_t& seed) {
  seed = current_options.seed.value_or(0);
  const std::string_view text = environment("KILN_EMULATOR_SEED");
  if (current_options.seed || text.empty()) return {};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error == std::errc{} && end == text.data() + text.size()) return {};
  return invalid_argument("KILN_EMULATOR_SEED",
                          join("\"", text, "\" is not an unsigned 64-bit integer"));
}

Status check_limits(const Launch& launch) {
  const Chip chip = chip_of(launch.target);
  const auto refuse = [&](const auto&... reason) -> Status {
    return {StatusCode::kDeviceError,
            join(launch.name, " cannot be launched on ", name_of(launch.target), ": ", reason...)};
  };
  if (launch.body == nullptr) return refuse("it has no body");
  if (launch.threads < 1 || launch.threads > kMaxThreads || launch.threads % chip.wave_size != 0) {
    return refuse(launch.threads, " threads are not whole waves of ", chip.wave_size, ", up to ",
                  kMaxThreads);
  }
  if (launch.shared_bytes < 0 || launch.shared_bytes > chip.max_shared_bytes) {
    return refuse(launch.shared_bytes, " bytes of shared memory are outside 0 to ",
                  chip.max_shared_bytes);
  }
  if (launch.cluster < 1 || launch.cluster > chip.max_cluster) {
    return refuse("a cluster of ", launch.cluster, " is outside 1 to ", chip.max_cluster);
  }
  if (launch.blocks < 1 || launch.blocks % launch.cluster != 0) {
    return refuse(launch.blocks, " blocks are not one or more clusters of ", launch.cluster);
  }
  return {};
}

int usable_cpus() {
#if defined(CPU_COUNT)
  if (cpu_set_t cpus; sched_getaffinity(0, sizeof(cpus), &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

// Keeps stacks and shared memory from one launch to the next.
class ClusterPool {
 public:
  static ClusterPool& instance() {
    static auto* const pool = new ClusterPool;  // Never destroyed: a launch may outlast main().
    return *pool;
  }

  std::unique_ptr<Cluster> take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<Cluster>();
    std::unique_ptr<Cluster> cluster = std::move(idle_.back());
    idle_.pop_back();
    return cluster;
  }

  void give_back(std::unique_ptr<Cluster> cluster) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(cluster));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Cluster>> idle_;
};

// One launch, shared by the threads that run it.
class Grid {
 public:
  Grid(const Launch& launch, std::uint64_t seed)
      : launch_(launch), seed_(seed), clusters_(launch.blocks / launch.cluster) {}

  Status run() {
    {
      std::vector<std::jthread> helpers;
      try {
        for (int i = std::min(clusters_, usable_cpus()); i > 1; --i) {
          helpers.emplace_back([this] { work(); });
        }
      } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
      }
      work();
    }
    if (!fault_) return {};
    return {StatusCode::kDeviceError, join(launch_.name, " on emulated ", name_of(launch_.target),
                                           " (seed ", seed_, "), ", *fault_)};
  }

  const Statistics& statistics() const { return statistics_; }

 private:
  void work() {
    std::int64_t index = 0;
    try {
      std::unique_ptr<Cluster> cluster = ClusterPool::instance().take();
      while ((index = next_++) < clusters_) {
        auto fault = cluster->run(launch_, static_cast<int>(index), seed_);
        record(index, cluster->statistics(), std::move(fault));
      }
      ClusterPool::instance().give_back(std::move(cluster));
    } catch (const std::exception& error) {
      record(index, {}, error.what());
    }
  }

  // Keeps the fault of the earliest cluster, so that the threads' timing does not choose.
  void record(std::int64_t index, const Statistics& statistics, std::optional<std::string> fault) {
    const std::scoped_lock lock(mutex_);
    statistics_.shared_accesses += statistics.shared_accesses;
    statistics_.bank_conflicts += statistics.bank_conflicts;
    statistics_.matrix_instructions += statistics.matrix_instructions;
    statistics_.filled_rows += statistics.filled_rows;
    if (!fault || (fault_ && faulty_cluster_ < index)) return;
    fault_ = std::move(fault);
    faulty_cluster_ = index;
    next_ = clusters_;
  }

  const Launch& launch_;
  std::uint64_t seed_;
  int clusters_;
  std::atomic<std::int64_t> next_ = 0;
  std::mutex mutex_;
  Statistics statistics_;
  std::optional<std::string> fault_;
  std::int64_t faulty_cluster_ = 0;
};

}  // namespace

Status current_target(Target& target) {
  if (current_options.target) {
    return find_built_target("target", name_of(*current_options.target), target);
  }
  if (const std::string_view name = environment("KILN_TARGET"); !name.empty()) {
    return find_built_target("KILN_TARGET", name, target);
  }
  if (kBuiltTargets.empty()) {
    return {StatusCode::kNoDevice, "GPU_TARGETS held no target that the emulator can play"};
  }
  return find_built_target("GPU_TARGETS", kBuiltTargets.substr(0, kBuiltTargets.find(',')), target);
}

ScopedOptions::ScopedOptions(const Options& options) : outer_(current_options) {
  if (options.target) current_options.target = options.target;
  if (options.seed) current_options.seed = options.seed;
}

ScopedOptions::~ScopedOptions() { current_options = outer_; }

Status launch(const Launch& launch) {
  latest_statistics = {};
  std::uint64_t seed = 0;
  KILN_RETURN_IF_ERROR(current_seed(seed));
  KILN_RETURN_IF_ERROR(check_limits(launch));
  Grid grid(launch, seed);
  Status status = grid.run();
  latest_statistics = grid.statistics();
  all_bank_conflicts += latest_statistics.bank_conflicts;
  latest_statistics.device = current_device();
  return status;
}

Statistics last_statistics() { return latest_statistics; }

std::int64_t bank_conflicts_so_far() { return all_bank_conflicts; }

}  // namespace kiln::emulator
