// The arguments of Composable Kernel's FLATMM calls. example/ck_tile/18_flatmm/flatmm.hpp declares
// the calls, and docs/ck_tile_flatmm.md says what each field means.
#pragma once

#include "ck_tile/ops/flatmm/grouped_host_args.hpp"
#include "ck_tile/ops/flatmm/host_args.hpp"
#include "ck_tile/ops/flatmm/moe_host_args.hpp"
#include "ck_tile/ops/flatmm/scale_pointer.hpp"
