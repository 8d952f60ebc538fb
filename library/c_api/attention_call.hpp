// What the C ABI's forward and backward attention share.
#pragma once

#include "call.hpp"
#include "kiln/attention.hpp"
#include "kiln/attention_instances.hpp"
#include "kiln/kiln.h"

namespace kiln::c_api {

Status convert(const kiln_attention_args* given, Call<AttentionArgs>& call);

}  // namespace kiln::c_api
