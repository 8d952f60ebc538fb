// The host-side names of Composable Kernel that Kiln provides.
#pragma once

#include "ck_tile/core.hpp"
#include "ck_tile/host/stream_config.hpp"
