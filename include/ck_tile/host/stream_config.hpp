// Where an upstream-style call runs, and whether it is timed.
#pragma once

#include "kiln/config.hpp"

// hipStream_t and cudaStream_t point to these, so no runtime header is needed.
#if defined(KILN_BACKEND_HIP)
struct ihipStream_t;
#elif defined(KILN_BACKEND_CUDA)
struct CUstream_st;
#endif

namespace ck_tile {

#if defined(KILN_BACKEND_HIP)
using stream_t = ihipStream_t*;
#elif defined(KILN_BACKEND_CUDA)
using stream_t = CUstream_st*;
#else
using stream_t = void*;
#endif

struct stream_config {
  stream_t stream_id_ = nullptr;
  bool time_kernel_ = false;  // Run the call many times, wait, and return its mean milliseconds.
  int log_level_ = 0;         // Above 0: print ", <kernel name>" to stdout.

  // How a call is timed.
  int cold_niters_ = 3;
  int nrepeat_ = 10;
  bool is_gpu_timer_ = true;  // Else the host's clock.
  bool flush_cache_ = false;  // Evict the inputs before each run, off the clock.
  int rotating_count_ = 1;    // FLATMM only: the runs take turns on so many copies of A and B.
};

}  // namespace ck_tile
