// The least that a client of fmha_fwd() can be. It makes a call that is refused before any device
// is needed, and prints what it was linked with.
#include <iostream>

#include "fmha_fwd.hpp"
#include "kiln/attention_instances.hpp"

int main() {
  for (const auto& instance : kiln::attention_forward_instances()) {
    std::cout << instance.name << '\n';
  }
  const float result = fmha_fwd({.data_type = "fp64"}, {}, {});
  std::cout << "fmha_fwd() gave " << result << '\n';
}
