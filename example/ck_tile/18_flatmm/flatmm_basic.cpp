// tile_example_flatmm_basic. programs/dense.cpp has its flags and its call.
#include "programs/programs.hpp"

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_flatmm_program(basic_program(), argc, argv);
}
