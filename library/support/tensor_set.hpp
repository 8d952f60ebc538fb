// A call's tensors by name. Messages use the names.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "kiln/reference/serving.hpp"
#include "support/attention_case.hpp"
#include "support/random.hpp"
#include "support/sequence_table.hpp"
#include "support/tensor.hpp"

namespace kiln::test {

class TensorSet {
 public:
  void download_outputs();
  void poison_outputs();
  bool outputs_untouched() const;

 protected:
  TensorSet(int batch, std::uint64_t seed) : batch_(batch), seed_(seed) {}

  // Each tensor has its own stream, so that its values do not depend on which others there are.
  Random random_for(const std::string& name) const;

  Tensor& add(Role role, const std::string& name, const Shape& shape, const Layout& layout);
  // An input whose sequences' rows are drawn.
  void add_rows(const std::string& name, const SequenceTable& table, const Shape& shape,
                const Input& input, DataType type);
  void add_factors(const std::string& name, const Factors& factors, int heads);
  void upload_inputs();

  // Empty if there is no such tensor.
  template <class T>
  TensorView<T> view(const std::string& name, Memory memory) const {
    const auto& tensors = inputs_.contains(name) ? inputs_ : outputs_;
    if (!tensors.contains(name)) return {};
    const auto [data, batch_stride, head_stride, row_stride] = tensors.at(name).view(memory);
    return {static_cast<T*>(data), batch_stride, head_stride, row_stride};
  }
  Descale descale(const std::string& name, Memory memory) const;

  // Poisons, in the output's mirror, the elements that the call may write.
  void poison(const std::string& name, const reference::ExpectedValues& values);
  // What is then not poison in an output, or has changed in an input. Empty if nothing.
  std::string stray_write() const;

  std::map<std::string, Tensor> inputs_;
  std::map<std::string, Tensor> outputs_;

 private:
  int batch_;
  std::uint64_t seed_;
};

}  // namespace kiln::test
