// The tensors of a GEMM case. Whatever the call has no reason to read is NaN: gaps, rows of no
// group or route, their scales, and the weights and biases of groups that have no rows.
// So is the padding of MX scales, unless their layout promises zeros.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kiln/reference/gemm.hpp"
#include "support/gemm_case.hpp"
#include "support/tensor_set.hpp"

namespace kiln::test {

class GemmTensors : public TensorSet {
 public:
  // Each throws std::invalid_argument if the case has a flaw.
  explicit GemmTensors(const GemmCase& c);
  explicit GemmTensors(const MoeCase& c);
  explicit GemmTensors(const LayerCase& c);

  GemmArgs args(const GemmCase& c, Memory memory) const;
  MoeGemmArgs args(const MoeCase& c, Memory memory) const;
  FusedMoeArgs args(const LayerCase& c, Memory memory) const;

  // Downloads C and judges it, and that nothing else was written. Then makes it poison again.
  reference::Verdict judge(const reference::GemmResult& expected);
  // The bytes of the rows that were last judged.
  const std::vector<std::byte>& bits() const { return bits_; }

  // What was written outside C's rows, for a call whose results are not defined.
  std::string damage();

 private:
  using Used = std::vector<bool>;  // For each row or group.

  GemmTensors(const ProductCase& product, int groups);

  Tensor& add_matrix(Role role, const std::string& name, std::int64_t rows, int columns,
                     Element element, const Rows& place = {});
  template <class T>
  void add_array(const std::string& name, const std::vector<T>& values, std::size_t size);
  void add_activations(const Used& rows);
  void add_mx_activations(const Used& rows);
  void add_weight(const std::string& name, const PackedWeight& shape, const WeightCase& w,
                  const Used& groups);
  // These two fill the groups in use of a weight whose data is in place.
  void add_elements(const std::string& name, const PackedWeight& weight, const Values& values,
                    const Used& groups);
  void add_mx_blocks(const std::string& name, PackedWeight weight, const Values& values,
                     const Used& groups);
  void add_output(std::int64_t rows, int columns);
  // Returns the experts that have routes.
  Used add_routes(const RoutesCase& routes, bool wide, int gap, DataType weights_dtype);
  float draw(const Values& values, DataType type, int index, Random& random) const;
  float draw_scale(Random& random) const;

  template <class T>
  MatrixView<T> matrix(const std::string& name, DataType dtype, Memory memory) const;
  MatrixView<const void> activations(Memory memory) const;
  ActivationScales<const float> activation_scales(Memory memory) const;
  PackedWeight weight(Memory memory) const;
  PackedWeight down_weight(const LayerCase& c, Memory memory) const;
  PackedWeight placed(const std::string& name, PackedWeight weight, Memory memory) const;
  GemmBias bias(const std::string& name, const WeightCase& w, Memory memory) const;
  Routes routes(const RoutesCase& routes, bool wide, DataType weights_dtype, Memory memory) const;

  ProductCase product_;
  int groups_;
  std::vector<std::byte> bits_;
};

}  // namespace kiln::test
