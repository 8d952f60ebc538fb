#pragma once

// The kiln program, with main()'s arguments and result. A wheel's libkiln.so exports it.
extern "C" [[gnu::visibility("default")]] int kiln_run_program(int argc, char** argv);
