// GEMM, a stage of a mixture of experts and a whole layer, as operations of the sweep.
#pragma once

#include <string>

#include "support/gemm_call.hpp"
#include "support/random.hpp"

namespace kiln::test {

// Up to `most`, and often next to a multiple of a vector's, a stripe's or a tile's size.
int draw_size(Random& random, int most);
DataType draw_wide_type(Random& random);

// Each aim() gives the instance of that name; or with no name, one of the target's for three calls
// in four.
struct GemmOperation {
  using Case = GemmCase;
  using Call = GemmCall;

  static const GemmInstance* aim(Random& random, Target target, const std::string& name);
  static Case draw(Random& random, int max_length, const GemmInstance* aim = nullptr);
};

struct MoeOperation {
  using Case = MoeCase;
  using Call = MoeCall;

  static const GemmInstance* aim(Random& random, Target target, const std::string& name);
  static Case draw(Random& random, int max_length, const GemmInstance* aim = nullptr);
};

struct LayerOperation : MoeOperation {
  using Case = LayerCase;
  using Call = LayerCall;

  static Case draw(Random& random, int max_length, const GemmInstance* aim = nullptr);
};

}  // namespace kiln::test
