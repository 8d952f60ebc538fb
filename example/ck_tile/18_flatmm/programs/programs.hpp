// The FLATMM example programs (docs/ck_tile_flatmm.md). Each times one call and checks its result.
#pragma once

namespace kiln::example {

struct Program;

const Program& basic_program();
const Program& grouped_program();
const Program& moe_program();
const Program& mx_program();
const Program& mixed_prec_program();
const Program& a16w4_moe_program();

int run_flatmm_program(const Program& program, int argc, const char* const* argv);

}  // namespace kiln::example
