// kiln_gemm_sweep: the differential sweep of GEMM (docs/testing.md). It is a program of its own so
// that it builds without attention's kernels.
#include "sweep/draw_gemm.hpp"
#include "sweep/draw_helpers.hpp"
#include "sweep/program.hpp"

int main(int argc, char** argv) {
  using namespace kiln::test;
  return sweep_main<GemmOperation, MoeOperation, LayerOperation, PackOperation, MxPackOperation,
                    QuantizeOperation, MxQuantizeOperation, SortOperation>(GemmCase::kProgram, argc,
                                                                           argv);
}
