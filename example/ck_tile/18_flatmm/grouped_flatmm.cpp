// tile_example_grouped_flatmm. programs/grouped.cpp has its flags and its call.
#include "programs/programs.hpp"

int main(int argc, char** argv) {
  using namespace kiln::example;
  return run_flatmm_program(grouped_program(), argc, argv);
}
