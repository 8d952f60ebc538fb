// Where the target allows it, a short kernel starts while the one before it in the stream still
// runs. That hides the microseconds that a launch takes.
#pragma once

#include "kiln/config.hpp"

namespace kiln {

template <class Arch>
inline constexpr bool kOverlapsLaunches = requires { Arch::await_earlier_launches(); };

// Every thread of a kernel with kStartsEarly calls this before it touches global memory.
template <class Arch>
KILN_DEVICE void join_stream() {
  if constexpr (kOverlapsLaunches<Arch>) {
    Arch::admit_next_launch();
    Arch::await_earlier_launches();
  }
}

}  // namespace kiln
