// Shared memory, buffer loads and stores, and asynchronous copies.
#include <algorithm>
#include <array>
#include <numeric>

#include "kiln/arch/amd/amd.hpp"
#include "kiln/arch/cdna/gfx950.hpp"
#include "kiln/numeric/float16.hpp"
#include "run.hpp"

namespace kiln::emulator {
namespace {

using Words = std::array<std::uint32_t, 4>;

struct Source {
  alignas(16) std::array<std::uint32_t, 512> words{};

  Source() { std::iota(words.begin(), words.end(), 100); }
};

TEST(EmulatorShared, EveryBlockStartsWithPoison) {
  const auto kernel = [] {
    const std::uint32_t offset = 4 * thread_index();
    EXPECT_TRUE(std::isnan(load<float>(offset)));
    EXPECT_TRUE(std::isnan(load<Fp16>(offset).to_float()));
    EXPECT_TRUE(std::isnan(load<Bf16>(offset + 2).to_float()));
    store(offset, 0);
  };
  EXPECT_THAT(run({.blocks = 8}, kernel), Succeeds());
}

TEST(EmulatorShared, ChecksEveryAddress) {
  const Shape shape{.shared_bytes = 40};
  EXPECT_THAT(run(shape, [] { load<std::uint64_t>(32); }), Succeeds());
  EXPECT_THAT(run(shape, [] { load<Words>(32); }), FaultsWith("outside the 40 bytes"));
  EXPECT_THAT(run(shape, [] { store(40, 0); }), FaultsWith("outside the 40 bytes"));
  EXPECT_THAT(run(shape, [] { load(-4); }), FaultsWith("offset -4 is outside"));
  EXPECT_THAT(run(shape, [] { store(8, Words{}); }), FaultsWith("misaligned access of 16 bytes"));
  EXPECT_THAT(run(shape, [] { load<std::array<int, 3>>(0); }), FaultsWith("moves 12 bytes"));
}

Words resource_of(const void* base, std::uint32_t bytes, std::uint32_t flags = 0x00020000) {
  const auto address = reinterpret_cast<std::uintptr_t>(base);
  return {static_cast<std::uint32_t>(address), static_cast<std::uint32_t>(address >> 32), bytes,
          flags};
}

Status load_buffer(const Words& resource, std::uint32_t offset, Words& loaded) {
  loaded.fill(1);
  return run({.target = Target::kGfx942},
             [&] { buffer_load_b128(loaded.data(), resource.data(), offset); });
}

TEST(EmulatorBuffer, ChecksTheRangeOfEachDword) {
  const Source source;
  for (const auto& [offset, expected] : {std::pair{4U, Words{101, 102, 103, 104}},
                                         {16U, Words{104, 105, 0, 0}},
                                         {24U, Words{}},
                                         {0xfffffffcU, Words{}}}) {
    for (const std::uint32_t flags : {0x00020000, 0x00027000}) {
      Words loaded{};
      EXPECT_THAT(load_buffer(resource_of(&source, 26, flags), offset, loaded), Succeeds());
      EXPECT_EQ(loaded, expected) << "offset " << offset;
    }
  }
}

TEST(EmulatorBuffer, FaultsOnOtherResourcesAndMisalignment) {
  const Source source;
  Words loaded{};
  Words strided = resource_of(&source, 64);
  strided[1] |= 16 << 16;
  EXPECT_THAT(load_buffer(strided, 0, loaded), FaultsWith("not a raw one"));
  EXPECT_THAT(load_buffer(resource_of(&source, 64, 0), 0, loaded), FaultsWith("not a raw one"));
  EXPECT_THAT(load_buffer(resource_of(&source, 64), 2, loaded), FaultsWith("misaligned"));
}

struct RawFlags {
  Target target;
  std::uint32_t flags;
};
constexpr RawFlags kRawFlags[]{
    {Target::kGfx908, 0x00020000}, {Target::kGfx1201, 0x31004000}, {Target::kGfx1250, 0}};

TEST(EmulatorBuffer, EachChipTakesItsOwnFlagsAndDropsStoresPastTheEnd) {
  for (const RawFlags& chip : kRawFlags) {
    for (const RawFlags& given : kRawFlags) {
      Source memory;
      const Status status = run({.target = chip.target}, [&] {
        const Words resource = make_buffer_rsrc(&memory, 144, given.flags);
        buffer_store_b128(Words{}.data(), resource.data(), 16 * thread_index());
      });
      if (given.target != chip.target) {
        EXPECT_THAT(status, FaultsWith("not a raw one"));
        continue;
      }
      EXPECT_THAT(status, Succeeds());
      Source expected;
      std::fill_n(expected.words.begin(), 144 / 4, 0);
      EXPECT_EQ(memory.words, expected.words) << name_of(chip.target);
    }
  }
}

TEST(EmulatorBuffer, Gfx1250FaultsOnAVectorAcrossTheEnd) {
  const Source source;
  const auto kernel = [&] {
    Words loaded{};
    buffer_load_b128(loaded.data(), make_buffer_rsrc(&source, 24, 0).data(), 16);
  };
  EXPECT_THAT(run({.target = Target::kGfx1250}, kernel), FaultsWith("straddles"));
}

// CK_TILE_USE_AMD_BUFFER_LOAD and CK_TILE_USE_AMD_BUFFER_STORE choose between the two.
template <bool kBuffer>
void expect_guarded_accesses() {
  using Arch = arch::Amd<32>;
  const Source source;
  Source memory;
  const auto kernel = [&] {
    const std::uint32_t offset = 16 * thread_index();
    Arch::store_guarded<kBuffer>(&memory, 48, offset,
                                 Arch::load_guarded<kBuffer>(&source.words[4], 32, offset));
  };
  EXPECT_THAT(run({.target = Target::kGfx1201}, kernel), Succeeds());
  Source expected;
  std::iota(expected.words.begin(), expected.words.begin() + 8, 104);
  std::fill_n(expected.words.begin() + 8, 4, 0);
  EXPECT_EQ(memory.words, expected.words);
}

template <bool kBuffer>
void expect_guarded_direct_copy() {
  const Source source;
  const auto kernel = [&] {
    const std::uint32_t lane = thread_index();
    arch::Gfx950::copy_direct<kBuffer>(shared_base(), &source, 48, 16 * lane);
    arch::Gfx950::wait_direct_copies<0>();
    EXPECT_EQ(load<Words>(16 * lane)[3], lane < 3 ? 103 + 4 * lane : 0);
  };
  EXPECT_THAT(run({.target = Target::kGfx950}, kernel), Succeeds());
}

TEST(EmulatorBuffer, GuardedAccessesAreTheSameWithoutBuffers) {
  expect_guarded_direct_copy<true>();
  expect_guarded_direct_copy<false>();
  expect_guarded_accesses<true>();
  expect_guarded_accesses<false>();
}

TEST(EmulatorLoadToLds, DeliversInOrderAtTheWaitThatCoversIt) {
  const Source source;
  const auto read_after_one_of_two = [&](std::uint32_t offset) {
    return [&, offset] {
      const std::uint32_t own = 16 * thread_index();
      global_load_async_to_lds_b128(shared_base() + own, &source.words[4 * thread_index()]);
      global_load_async_to_lds_b128(shared_base() + own + 1024, &source);
      s_wait_asynccnt(1);
      sync_block();
      const std::uint32_t other = 63 - thread_index();
      EXPECT_EQ(load<Words>(offset + 16 * other)[3], 103 + 4 * other);
      s_wait_asynccnt(0);
    };
  };
  const Shape shape{.target = Target::kGfx1250, .waves = 2};
  expect_in_every_order(shape, Succeeds(), read_after_one_of_two(0));
  expect_in_every_order(shape, FaultsWith("race"), read_after_one_of_two(1024));
}

TEST(EmulatorLoadToLds, Gfx950CountsBufferLoadsToRegistersAmongThem) {
  const Source source;
  const auto read_after_waiting = [&](auto pending) {
    return run({.target = Target::kGfx950}, [&] {
      const Words resource = resource_of(&source, sizeof(source));
      buffer_load_b128_to_lds(shared_base(), resource.data(), 16 * thread_index());
      Words loaded{};
      buffer_load_b128(loaded.data(), resource.data(), 0);
      buffer_load_b64(loaded.data(), resource.data(), 40);
      EXPECT_EQ(loaded, (Words{110, 111, 102, 103}));
      arch::Gfx950::wait_direct_copies<pending()>();
      EXPECT_EQ(load(16 * thread_index()), 100U + 4 * thread_index());
    });
  };
  EXPECT_THAT(read_after_waiting(std::integral_constant<int, 2>{}), Succeeds());
  EXPECT_THAT(read_after_waiting(std::integral_constant<int, 3>{}), FaultsWith("still in flight"));
}

TEST(EmulatorLoadToLds, FaultsOnMisuse) {
  const Source source;
  const auto copy = [](Target target, const void* from) {
    return run({.target = target},
               [&] { global_load_async_to_lds_b128(shared_base() + 16 * thread_index(), from); });
  };
  EXPECT_THAT(copy(Target::kGfx1250, &source), FaultsWith("ends with a copy in flight"));
  EXPECT_THAT(copy(Target::kGfx1250, &source.words[1]), FaultsWith("misaligned address"));
  EXPECT_THAT(copy(Target::kGfx1201, &source), FaultsWith("gfx1201 has no global_load_async"));
}

// Each lane copies 16 bytes in one group, and 16 zeros in the next, 1024 bytes on.
void copy_two_groups(const Source& source) {
  const std::uint32_t address = shared_base() + 16 * thread_index();
  cp_async_16(address, &source.words[4 * thread_index()], 16);
  cp_async_commit_group();
  cp_async_16(address + 1024, nullptr, 0);
  cp_async_commit_group();
}

TEST(EmulatorCpAsync, DeliversAGroupAtTheWaitThatCoversIt) {
  const Source source;
  const Shape shape{.target = Target::kSm80, .waves = 2};
  expect_in_every_order(shape, Succeeds(), [&] {
    const std::uint32_t other = 63 - thread_index();
    copy_two_groups(source);
    cp_async_wait_group(1);
    sync_block();
    EXPECT_EQ(load<Words>(16 * other)[3], 103 + 4 * other);
    cp_async_wait_group(0);
    EXPECT_EQ(load<Words>(1024 + 16 * thread_index()), Words{});
  });
  expect_in_every_order(shape, FaultsWith("still in flight"), [&] {
    copy_two_groups(source);
    cp_async_wait_group(1);
    load(1024 + 16 * thread_index());
  });
}

TEST(EmulatorCpAsync, OtherWavesNeedABarrierAfterTheWait) {
  const Source source;
  expect_in_every_order({.target = Target::kSm80, .waves = 2}, FaultsWith("race"), [&] {
    copy_two_groups(source);
    sync_block();
    cp_async_wait_group(0);
    load(16 * (63 - thread_index()));
  });
}

TEST(EmulatorCpAsync, FaultsOnMisuse) {
  const Source source;
  const auto copy_without_commit = [&](const void* from, int bytes) {
    return run({.target = Target::kSm80}, [&] {
      cp_async_16(shared_base() + 16 * thread_index(), from, bytes);
      cp_async_wait_group(0);
    });
  };
  EXPECT_THAT(copy_without_commit(&source, 16), FaultsWith("ends with a copy in flight"));
  EXPECT_THAT(copy_without_commit(&source.words[1], 16), FaultsWith("misaligned address"));
  EXPECT_THAT(copy_without_commit(&source, 8), FaultsWith("0 or 16 bytes"));
}

}  // namespace
}  // namespace kiln::emulator
