// Runs a lambda as a kernel, and matches what became of it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <ostream>
#include <string>

#include "kiln/arch/emulator/device.hpp"
#include "kiln/arch/emulator/instructions.hpp"

namespace kiln {

inline void PrintTo(const Status& status, std::ostream* out) {
  *out << (status.ok() ? "ok" : status.message());
}

}  // namespace kiln

namespace kiln::emulator {

inline constexpr int kSeeds = 8;

constexpr int wave_size(Target target) {
  return family_of(target) == Family::kGfx9 || target == Target::kGfx950 ? 64 : 32;
}

struct Shape {
  Target target = Target::kSm90a;
  int waves = 1;
  int blocks = 1;
  int cluster = 1;
  int shared_bytes = 48 << 10;
};

template <class Body>
Status run(const Shape& shape, const Body& body) {
  return launch({.name = "probe",
                 .target = shape.target,
                 .blocks = shape.blocks,
                 .threads = shape.waves * wave_size(shape.target),
                 .cluster = shape.cluster,
                 .shared_bytes = shape.shared_bytes,
                 .body = [](const void* params) { (*static_cast<const Body*>(params))(); },
                 .params = &body});
}

inline bool is_fault(const Status& status, const std::string& text) {
  return status.code() == StatusCode::kDeviceError &&
         status.message().find(text) != std::string::npos;
}

MATCHER(Succeeds, "") { return arg.ok(); }
MATCHER_P(FaultsWith, text, "") { return is_fault(arg, text); }

template <class Body>
void expect_in_every_order(const Shape& shape, const testing::Matcher<const Status&>& outcome,
                           const Body& body) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const ScopedOptions options({.seed = seed});
    EXPECT_THAT(run(shape, body), outcome) << name_of(shape.target) << ", seed " << seed;
  }
}

template <class T = std::uint32_t>
T load(std::uint32_t offset) {
  T value{};
  load_shared(&value, shared_base() + offset, sizeof(value));
  return value;
}

template <class T>
void store(std::uint32_t offset, T value) {
  store_shared(shared_base() + offset, &value, sizeof(value));
}

}  // namespace kiln::emulator
