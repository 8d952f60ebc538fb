// Appends rows to a cache and rotates the queries, on any target and in one launch.
//
// A thread takes eight channels of one row. In a large call it does so for several heads, which
// share the row's place in the cache and its angles. No shared memory is used.
#pragma once

#include <cstdint>

#include "kiln/kernel/attention/append_params.hpp"
#include "kiln/kernel/launch_overlap.hpp"
#include "kiln/numeric/elements.hpp"
#include "kiln/tile/quad.hpp"

namespace kiln {

template <class Instance>
struct Append {
  using Arch = typename Instance::Arch;
  using Params = AppendParams;

  static constexpr const char* kName = Instance::kName;
  static constexpr int kThreads = kAppendThreads;
  static constexpr int kBlocksPerCu = 8;
  static constexpr int kSharedBytes = 0;
  static constexpr bool kStartsEarly = kOverlapsLaunches<Arch>;

  KILN_DEVICE static void run(const Params& params) {
    const int block = Arch::block_index();
    int pass = params.pass_count - 1;
    while (pass >= 0 && block < params.passes[pass].first_block) --pass;
    join_stream<Arch>();
    if (pass < 0) {
      count_overflow(params, (block * kThreads + Arch::thread_index()) / Arch::kWaveSize);
    } else if (params.passes[pass].whole) {
      move_rows<true>(params, params.passes[pass]);
    } else {
      move_rows<false>(params, params.passes[pass]);
    }
  }

 private:
  using T = ElementOf<Instance::kDataType>;
  template <class Value>
  using Halves = Array<Value, 2>;

  // A quad as whole registers. Were it elements, the compiler would wait for its load to unpack it.
  template <class Element>
  struct alignas(QuadOf<Element>) Bits : Words<sizeof(Element)> {};

  // A thread's part of one head.
  struct Head {
    Halves<Bits<T>> quads;
    float descale = 1;
  };

  // A thread's row, its first head, and the column of its quad in each half.
  struct Share {
    int sequence;
    int row;
    int head;
    int column;

    KILN_DEVICE static Share of(const AppendPass& pass) {
      int index = (Arch::block_index() - pass.first_block) * kThreads + Arch::thread_index();
      const auto take = [&](const Divisor& count) {
        const int whole = index;
        index = count.quotient(whole);
        return whole - index * count.value();
      };
      int row = pass.transposed ? take(pass.rows) : 0;
      const int column = take(pass.quads) * kQuadElements;
      const int head = take(pass.head_step);
      if (!pass.transposed) row = take(pass.rows);
      return {index, row, head, column};
    }

    KILN_DEVICE int first_column(const AppendPass& pass, int half) const {
      return half * pass.half + column;
    }
    // That the half has from there on.
    KILN_DEVICE int columns(const AppendPass& pass, int half) const {
      return (half == 0 ? pass.half : pass.columns) - first_column(pass, half);
    }
  };

  // The four pairs of a thread.
  struct Angles {
    QuadOf<T> cos;
    QuadOf<T> sin;

    KILN_DEVICE static Angles of(const Rotary& rotary, const AppendPass& pass, const Share& share,
                                 std::int64_t position) {
      const int pairs = rotary.dim / 2;
      const std::int64_t first = clamp_to<std::int64_t>(position, 0, rotary.positions - 1) * pairs;
      Angles angles;
      KILN_UNROLL
      for (int i = 0; i < kQuadElements; ++i) {
        const int pair = rotary.pairs == Rotary::Pairs::kHalves
                             ? share.column + i
                             : share.first_column(pass, i / 2) / 2 + i % 2;
        angles.cos[i] = static_cast<const T*>(rotary.cos)[first + min_of(pair, pairs - 1)];
        angles.sin[i] = static_cast<const T*>(rotary.sin)[first + min_of(pair, pairs - 1)];
      }
      return angles;
    }

    KILN_DEVICE void turn(Rotary::Pairs pairs, Halves<Quad>& x) const {
      const Quad c = widen_quad<Arch>(cos);
      const Quad s = widen_quad<Arch>(sin);
      const auto turn_pair = [&](int i, float& a, float& b) {
        const float turned_a = Arch::fma(a, c[i], -(b * s[i]));
        b = Arch::fma(b, c[i], a * s[i]);
        a = turned_a;
      };
      if (pairs == Rotary::Pairs::kHalves) {
        KILN_UNROLL
        for (int i = 0; i < kQuadElements; ++i) turn_pair(i, x[0][i], x[1][i]);
      } else {
        KILN_UNROLL
        for (int i = 0; i < kQuadElements; ++i) {
          turn_pair(i, x[i / 2][i % 2 * 2], x[i / 2][i % 2 * 2 + 1]);
        }
      }
    }
  };

  // False if the new row does not fit. Readers clamp a bad index, but a write would then land in
  // another sequence's rows.
  KILN_DEVICE static bool find_place(const Params& params, int sequence, int row,
                                     CachePlace& place) {
    const CacheMap& cache = params.cache;
    const std::int64_t length = params.lengths[sequence];
    const std::int64_t first = cache.first_keys == nullptr ? 0 : cache.first_keys[sequence];
    const std::int64_t end = cache.lengths_from_row_zero ? length : first + length;
    if (first < 0 || end < first || end + row >= params.capacity) return false;
    if (length + row >= params.rotary.positions) return false;
    place = {cache.slots == nullptr ? sequence : cache.slots[sequence],
             static_cast<int>(end + row)};
    if (cache.paged()) {
      const int index = cache.page_rows.quotient(place.row);
      place = {cache.block_table[sequence * cache.table_stride + index],
               place.row - index * cache.page_size};
    }
    return place.entry >= 0 && place.entry < cache.entries;
  }

  // A wave tries a row in each of its sequence's new pages, and the last row.
  KILN_DEVICE static void count_overflow(const Params& params, int sequence) {
    if (sequence >= params.batch) return;
    const int last_row = params.new_length - 1;
    const std::int64_t step = params.cache.paged() ? params.cache.page_size : params.new_length;
    bool dropped = false;
    KILN_NO_UNROLL
    for (auto row = Arch::lane() * step; row < last_row + step; row += Arch::kWaveSize * step) {
      CachePlace place{};
      dropped |= !find_place(params, sequence, min_of<std::int64_t>(row, last_row), place);
    }
    if (Arch::any(dropped) && Arch::lane() == 0) {
      Arch::atomic_increment(reinterpret_cast<std::uint32_t*>(params.overflows));
    }
  }

  template <bool kWhole>
  KILN_DEVICE static void move_rows(const Params& params, const AppendPass& pass) {
    Share share = Share::of(pass);
    if (share.sequence >= params.batch) return;
    // The first head and the angles are on their way while the place is looked up.
    Head next = load<kWhole>(pass, share);
    Angles angles{};
    if (sizeof(T) > 1 && pass.turns) {
      const std::int64_t step = pass.to_cache || params.rotary.advance_queries ? share.row : 0;
      angles = Angles::of(params.rotary, pass, share, params.lengths[share.sequence] + step);
    }
    CachePlace place{share.sequence, share.row};
    if (pass.to_cache && !find_place(params, share.sequence, share.row, place)) return;
    KILN_NO_UNROLL
    while (share.head < pass.heads) {
      const Head head = next;
      const std::int64_t offset = place.offset(pass.to, share.head);
      share.head += pass.head_step.value();
      if (share.head < pass.heads) next = load<kWhole>(pass, share);
      finish<kWhole>(params, pass, share, offset, angles, head);
    }
  }

  template <bool kWhole>
  KILN_DEVICE static Head load(const AppendPass& pass, const Share& share) {
    const T* row = static_cast<const T*>(pass.from.data) +
                   CachePlace{share.sequence, share.row}.offset(pass.from, share.head);
    Head head{};
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int column = share.first_column(pass, half);
      if constexpr (kWhole) {
        head.quads[half] = *reinterpret_cast<const Bits<T>*>(row + column);
      } else {
        head.quads[half] =
            bit_cast<Bits<T>>(load_quad(row + column * pass.from_column_stride,
                                        share.columns(pass, half), pass.from_column_stride));
      }
    }
    if (const auto& [data, batch_stride, head_stride] = pass.descale; data != nullptr) {
      head.descale = data[share.sequence * batch_stride + share.head * head_stride];
    }
    return head;
  }

  // Turns and quantises a head, as far as the pass asks for it, and stores it at the offset.
  template <bool kWhole>
  KILN_DEVICE static void finish(const Params& params, const AppendPass& pass, const Share& share,
                                 std::int64_t offset, const Angles& angles, Head head) {
    const bool quantizes = sizeof(T) == 2 && pass.to_cache && params.kv_dtype != T::kType;
    if (sizeof(T) > 1 && (pass.turns || quantizes)) {
      Halves<Quad> x{widen_quad<Arch>(bit_cast<QuadOf<T>>(head.quads[0])),
                     widen_quad<Arch>(bit_cast<QuadOf<T>>(head.quads[1]))};
      if (pass.turns) angles.turn(params.rotary.pairs, x);
      if (quantizes) {
        return store<kWhole, E4m3>(pass, share, offset, quantize(params, share, x, head.descale));
      }
      head.quads = {bit_cast<Bits<T>>(round_quad<Arch, T>(x[0])),
                    bit_cast<Bits<T>>(round_quad<Arch, T>(x[1]))};
    }
    store<kWhole, T>(pass, share, offset, head.quads);
  }

  // E4m3 stands for any 8-bit type.
  KILN_DEVICE static Halves<Bits<E4m3>> quantize(const Params& params, const Share& share,
                                                 Halves<Quad> x, float descale) {
    const float scale = 1.F / descale;
    KILN_UNROLL
    for (int i = 0; i < 2 * kQuadElements; ++i) x[i / kQuadElements][i % kQuadElements] *= scale;
    const auto place = static_cast<std::uint32_t>(share.row) * kMaxLatentHeadDim + 2 * share.column;
    Halves<Bits<E4m3>> bytes;
    visit_element<E4m3, E5m2, E4m3Fnuz, E5m2Fnuz>(params.kv_dtype, [&](auto element) {
      using Stored = decltype(element);
      bytes = {bit_cast<Bits<E4m3>>(round_quad<Arch, Stored>(x[0], place)),
               bit_cast<Bits<E4m3>>(round_quad<Arch, Stored>(x[1], place + kQuadElements))};
    });
    return bytes;
  }

  template <bool kWhole, class Stored>
  KILN_DEVICE static void store(const AppendPass& pass, const Share& share, std::int64_t offset,
                                const Halves<Bits<Stored>>& quads) {
    Stored* row = static_cast<Stored*>(pass.to.data) + offset;
    KILN_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int column = share.first_column(pass, half);
      if constexpr (kWhole) {
        *reinterpret_cast<Bits<Stored>*>(row + column) = quads[half];
      } else {
        store_quad(row + column * pass.to_column_stride, share.columns(pass, half),
                   bit_cast<QuadOf<Stored>>(quads[half]), pass.to_column_stride);
      }
    }
  }
};

}  // namespace kiln
