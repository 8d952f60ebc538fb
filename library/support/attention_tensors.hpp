// The tensors of a case, filled and on the device, and the call's arguments that point at them.
#pragma once

#include <functional>
#include <string>

#include "kiln/attention.hpp"
#include "support/attention_case.hpp"
#include "support/sequence_table.hpp"
#include "support/tensor_set.hpp"

namespace kiln::test {

class AttentionTensors : public TensorSet {
 public:
  // May overwrite the drawn inputs, through views of the host's copy.
  using Edit = std::function<void(const TensorView<void>& q, const TensorView<void>& k,
                                  const TensorView<void>& v)>;

  AttentionTensors(const AttentionCase& c, const Edit& edit);

  // All but the workspace.
  AttentionArgs args_in(Memory memory) const;

  // What was written that should not have been, if anything. It spoils the outputs' mirrors.
  std::string stray_write();

 private:
  void add_partials();
  void add_bias();
  void add_word(const std::string& name, std::uint64_t value);

  template <class T>
  TensorView<T> rows(const std::string& name, Memory memory) const;
  TensorView<const void> cached(const std::string& name, Memory memory) const;
  PartialStates partials(Memory memory) const;

  AttentionCase case_;
  SequenceTable queries_;
  SequenceTable keys_;
};

}  // namespace kiln::test
