// Lists the GEMM kernels that it was linked with.
#include <cstdio>

#include "kiln/gemm_instances.hpp"

int main() {
  for (const kiln::GemmInstance& instance : kiln::gemm_instances()) std::puts(instance.name);
}
