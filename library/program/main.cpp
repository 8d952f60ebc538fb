#include "run.hpp"

int main(int argc, char** argv) { return kiln_run_program(argc, argv); }
