// tile_example_a16w4_moe_flatmm. programs/moe.cpp has its flags and its call.
#include "programs/programs.hpp"

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_flatmm_program(a16w4_moe_program(), argc, argv);
}
