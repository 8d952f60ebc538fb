// What a program makes of its flags: operands, a call on them, and the answer that it must give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ck_tile/flatmm_formats.hpp"
#include "flatmm.hpp"
#include "harness/run_options.hpp"
#include "kiln/reference/device_buffer.hpp"
#include "kiln/reference/gemm.hpp"
#include "programs/matrix.hpp"
#include "programs/programs.hpp"

namespace kiln::example {

// Device memory that lasts as long as its problem.
class DevicePool {
 public:
  void* allocate(std::size_t bytes) { return buffers_.emplace_back(bytes).data(); }

  template <class T>
  T* upload(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    void* data = allocate(bytes);
    if (bytes > 0)
      reference::throw_if_error(
          runtime::copy(data, static_cast<const void*>(values.data()), bytes));
    return static_cast<T*>(data);
  }

 private:
  std::vector<reference::DeviceBuffer<std::uint8_t>> buffers_;
};

// The flags that all programs have.
struct Settings {
  RunOptions run;
  upstream::FlatmmFormatName name;
  upstream::FlatmmFormat format;
  bool scaled = false;  // By floats.
  bool has_workspace = false;
};

struct ProductShape {
  std::int64_t a_rows;
  std::int64_t c_rows;
  int groups;  // Of B.
  int n;
  int k;
  int c_columns;
  int stride_a = 0;
  int stride_b = 0;
  int stride_c = 0;
};

struct Inputs {
  Pattern pattern;
  Interval a;
  Interval scales;
};

using MxScales = ck_tile::FlatmmScalePointer<1, kMxBlock, ck_tile::e8m0_t>;

// One A, B and C. B is shuffled.
struct Operands {
  ProductShape shape;
  Matrix a;
  Matrix c;
  std::vector<std::uint8_t> b{};
  std::vector<float> scale_m{};
  std::vector<float> scale_n{};
  std::vector<std::uint8_t> mx_scale_m{};  // Only the device's copy is shuffled.
  std::vector<std::uint8_t> mx_scale_n{};

  struct {
    const void* a;
    const void* b;
    void* c;
    const float* scale_m;
    const float* scale_n;
  } device{};
  struct {
    MxScales scale_m;
    MxScales scale_n;
  } device_mx{};

  // As the reference takes them. It does not go through upstream's structs, so that a fault on that
  // path shows.
  GemmArgs on_host(const upstream::FlatmmFormat& format);
};

struct Problem {
  Settings settings;
  Random random;
  DevicePool pool{};
  std::vector<Operands> products{};
  Work work{};
  std::string heading{};  // What the output has before the time,
  std::string trailer{};  // and after the rates.
  std::vector<JsonField> json{};
  std::function<float(const ck_tile::stream_config&)> launch{};
  // The right C of a product whose operands these are.
  std::function<reference::GemmResult(GemmArgs, reference::GemmArithmetic)> answer{};

  void add_product(const ProductShape& shape, const Inputs& inputs);
  void count_work(double flops, double a_elements, double b_elements, double c_elements);

  // `entry_point(traits, args, config, workspace)` is the call.
  template <class EntryPoint, class Traits, class Args>
  void set_call(EntryPoint entry_point, const Traits& traits, const Args& args) {
    const std::size_t bytes =
        settings.has_workspace ? flatmm_workspace_bytes(traits, args, settings.run.stream) : 0;
    const Workspace workspace{pool.allocate(bytes), bytes};
    launch = [=](const ck_tile::stream_config& config) {
      return entry_point(traits, args, config, workspace);
    };
  }
};

struct Program {
  std::vector<Flag> flags;
  std::function<Problem(const CommandLine&)> make_problem;
};

// Calls `use(FlatmmScalePointer<1>{})` if the problem has scales, and otherwise with <-1>.
template <class Use>
void with_scale_type(bool scaled, const Use& use) {
  scaled ? use(ck_tile::FlatmmScalePointer<1>{}) : use(ck_tile::FlatmmScalePointer<-1>{});
}

}  // namespace kiln::example
