// tile_example_mx_flatmm. programs/dense.cpp has its flags and its call.
#include "programs/programs.hpp"

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_flatmm_program(mx_program(), argc, argv);
}
