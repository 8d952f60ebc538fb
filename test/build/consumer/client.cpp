// The least that a client of fmha_fwd() can be. It makes a call that is refused before any device
// is needed, and prints what it was linked with. With an argument, it asks for serving instead.
#include <iostream>

#include "fmha_fwd.hpp"
#include "kiln/attention_instances.hpp"
#include "kiln/kv_cache.hpp"
#include "kiln/merge.hpp"

int main(int argc, char** /*argv*/) {
  if (argc > 1) {
    std::cout << kiln::append_kv({}).message() << '\n'
              << kiln::merge_attention_states({}).message() << '\n';
    return 0;
  }
  for (const auto& instance : kiln::attention_forward_instances()) {
    std::cout << instance.name << '\n';
  }
  const float result = fmha_fwd({.data_type = "fp64"}, {}, {});
  std::cout << "fmha_fwd() gave " << result << '\n';
}
