// kiln_sweep: the differential sweep of attention (docs/testing.md).
#include "sweep/draw_attention.hpp"
#include "sweep/draw_backward.hpp"
#include "sweep/draw_serving.hpp"
#include "sweep/program.hpp"

int main(int argc, char** argv) {
  using namespace kiln::test;
  return sweep_main<AttentionOperation, AppendOperation, MergeOperation, BackwardOperation>(
      "kiln_sweep", argc, argv);
}
