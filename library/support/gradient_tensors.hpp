// What a backward case adds to its forward call's tensors: dO, and every output.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "kiln/attention_backward.hpp"
#include "support/backward_case.hpp"
#include "support/sequence_table.hpp"
#include "support/tensor.hpp"

namespace kiln::test {

class GradientTensors {
 public:
  explicit GradientTensors(const BackwardCase& c);

  // All but the workspace. `forward` points into the same memory.
  AttentionBackwardArgs args_in(Memory memory, const AttentionArgs& forward) const;

  void download_outputs();
  // Poisons them, and zeroes the caller's sums.
  void reset_outputs();
  bool outputs_untouched() const;

  // The gradients' own rows, from the mirrors.
  std::vector<std::byte> bits() const;

  // What is wrong outside the sequences' own rows, if anything. It spoils the outputs' mirrors.
  std::string stray_write();

 private:
  enum class Contents {
    kGradient,  // Its padding may have to be zero.
    kExtra,
    kScratch,  // Any of its rows may be written.
  };

  struct Output {
    Output(const SequenceTable& table, const Shape& shape, const Layout& layout, Contents contents,
           bool spans_keys)
        : table(table),
          shape(shape),
          tensor(shape, layout, Role::kOutput),
          contents(contents),
          spans_keys(spans_keys) {}

    const SequenceTable& table;
    Shape shape;
    Tensor tensor;
    Contents contents;
    bool spans_keys;  // A row's own part ends with its sequence's keys.
  };

  Shape shape_of(const SequenceTable& table, int heads, int channels, Element element) const;
  void add(const std::string& name, const SequenceTable& table, const Shape& shape,
           const Layout& layout, Contents contents, bool spans_keys = false);
  void add_sums();
  template <class T>
  TensorView<T> view(const std::string& name, Memory memory) const;

  bool is_skipped(int sequence) const;
  int own_channels(const Output& output, int sequence) const;
  std::string unzeroed_padding(Output& output) const;

  BackwardCase case_;
  SequenceTable queries_;
  SequenceTable keys_;
  Tensor d_o_;
  std::map<std::string, Output> outputs_;
};

}  // namespace kiln::test
