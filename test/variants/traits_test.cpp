// What Kiln takes for granted about its own hooks never applies to an override.
#include <cstdint>

#include "kiln/kernel/attention/variant_traits.hpp"
#include "variants.hpp"

namespace kiln::test {
namespace {

using Index = std::uint32_t;
using Window = ck_tile::ComposedAttention<ck_tile::SLIDING_WINDOW>;

template <class Variant>
constexpr bool kCostsNothing =
    VariantTraits<Variant>::kScalesQueries && !VariantTraits<Variant>::kChangesScores &&
    !VariantTraits<Variant>::kMasks;

static_assert(kCostsNothing<ck_tile::StandardAttention>);
static_assert(kCostsNothing<ck_tile::ComposedAttention<0, true>>);
static_assert(!VariantTraits<Composed>::kTransformsQueries);
static_assert(!VariantTraits<ck_tile::LogitsSoftCap<>>::kTransformsQueries);

struct Hides : ck_tile::StandardAttention {
  template <class Params, class T>
  T QueryTransform(const Params& params, T q) const;
};
struct HidesWithoutATemplate : ck_tile::StandardAttention {
  float QueryTransform(const VariantParams& /*params*/, float q) const { return q; }
};
struct Overloads : ck_tile::StandardAttention {
  using StandardAttention::QueryTransform;
  float QueryTransform(const auto& /*params*/, float q) const { return q; }
};
struct OverloadsWithoutATemplate : ck_tile::StandardAttention {
  using StandardAttention::QueryTransform;
  float QueryTransform(const VariantParams& /*params*/, float q) const { return q; }
};
struct Grandchild : Overloads {};

static_assert(VariantTraits<Hides>::kTransformsQueries);
static_assert(VariantTraits<HidesWithoutATemplate>::kTransformsQueries);
static_assert(VariantTraits<Overloads>::kTransformsQueries);
static_assert(VariantTraits<OverloadsWithoutATemplate>::kTransformsQueries);
static_assert(VariantTraits<Grandchild>::kTransformsQueries);

// The window's classifier and sink mask know nothing of this mask.
struct EvenKeys : Window {
  bool LogitsMask(const auto& /*params*/, Index, Index, Index key, Index, Index) const {
    return key % 2 == 0;
  }
};

static_assert(VariantTraits<Window>::kClassifies && VariantTraits<Window>::kTakesSinkTokens);
static_assert(!VariantTraits<EvenKeys>::kClassifies && !VariantTraits<EvenKeys>::kTakesSinkTokens);
static_assert(VariantTraits<DocumentMask>::kClassifies);

}  // namespace
}  // namespace kiln::test
