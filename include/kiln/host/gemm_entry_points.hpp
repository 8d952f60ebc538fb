// The definitions of the native GEMM API's functions. Only the generated flatmm_api.cpp includes
// this, beside its table of instances.
#pragma once

#include "kiln/gemm_instances.hpp"
