// Packing, quantising and sorting, as operations of the sweep.
#pragma once

#include <string>
#include <vector>

#include "support/mx_pack_call.hpp"
#include "support/pack_call.hpp"
#include "support/quantize_call.hpp"
#include "support/sort_call.hpp"

namespace kiln::test {

// These calls cannot be given an instance.
template <class ExactCall>
struct HelperOperation {
  using Case = typename ExactCall::Case;

  class Call {
   public:
    explicit Call(const Case& c) : call_(c) {}

    static std::vector<const GemmInstance*> servers() { return {}; }

    reference::Verdict run(const GemmInstance* /*instance*/) {
      reference::Verdict verdict = call_.run();
      if constexpr (requires { call_.run_on_host(); }) {
        if (verdict.ok()) verdict = call_.run_on_host();
      }
      return verdict;
    }

   private:
    ExactCall call_;
  };

  static std::nullptr_t aim(Random& /*random*/, Target /*target*/, const std::string& /*name*/) {
    return nullptr;
  }
};

struct PackOperation : HelperOperation<PackCall> {
  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

struct MxPackOperation : HelperOperation<MxPackCall> {
  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

struct QuantizeOperation : HelperOperation<QuantizeCall> {
  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

struct MxQuantizeOperation : HelperOperation<MxQuantizeCall> {
  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

struct SortOperation : HelperOperation<SortCall> {
  static Case draw(Random& random, int max_length, std::nullptr_t aim = nullptr);
};

}  // namespace kiln::test
