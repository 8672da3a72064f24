#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tensor/weight_encoding.hpp"

// The blocks of ggml's quantised types, byte for byte and with ggml's names. `unpack` gives a block's codes
// and scales in order; tensor/weight_encoding.hpp says what they mean.
namespace cleave::checkpoint::ggml {

using Byte = std::uint8_t;

template <int values>
struct Unpacked {
  float scale = 0;
  float minimum = 0;
  Byte codes[values] = {};
  Byte group_scales[values / 16] = {};  // as stored
  Byte group_minimums[values / 16] = {};
  std::uint16_t words[values / 4] = {};  // in place of `codes`, with a codebook
  int bias = 0;                          // of the groups' scales
};
using Block = Unpacked<32>;
using SuperBlock = Unpacked<256>;

struct Half {
  Byte bytes[2];
  operator float() const {
    return from_float16(std::bit_cast<std::uint16_t>(*this));
  }  // NOLINT(*-explicit-*)
};

/// Adds fields of `bits` to `out`, `shift` bits up. Each `span` bytes hold `span` consecutive fields in their
/// lowest bits, then the next `span` in the bits above, and so on.
template <int bits, int span, int shift = 0, int size>
void add_fields(const Byte (&bytes)[size], Byte* __restrict out) {
  for (int first = 0; first < size; first += span) {
#pragma GCC unroll 8
    for (int bit = 0; bit < 8; bit += bits) {
      for (int i = 0; i < span; ++i) *out++ |= (bytes[first + i] >> bit & ((1 << bits) - 1)) << shift;
    }
  }
}

// NOLINTBEGIN(readability-identifier-naming): ggml's

/// Also IQ4_NL.
struct Q4_0 {
  Half d;
  Byte qs[16];

  Block unpack() const {
    Block out{d};
    add_fields<4, 16>(qs, out.codes);
    return out;
  }
};

struct Q4_1 {
  Half d, m;
  Byte qs[16];

  Block unpack() const {
    Block out{d, -m};
    add_fields<4, 16>(qs, out.codes);
    return out;
  }
};

struct Q5_0 {
  Half d;
  Byte qh[4], qs[16];

  Block unpack() const {
    Block out{d};
    add_fields<4, 16>(qs, out.codes);
    add_fields<1, 1, 4>(qh, out.codes);
    return out;
  }
};

struct Q5_1 {
  Half d, m;
  Byte qh[4], qs[16];

  Block unpack() const {
    Block out{d, -m};
    add_fields<4, 16>(qs, out.codes);
    add_fields<1, 1, 4>(qh, out.codes);
    return out;
  }
};

struct Q8_0 {
  Half d;
  Byte qs[32];

  Block unpack() const {
    Block out{d};
    std::ranges::copy(qs, out.codes);
    return out;
  }
};

struct MXFP4 {
  Byte e, qs[16];

  Block unpack() const {
    Block out{from_e8m0(e)};
    add_fields<4, 16>(qs, out.codes);
    return out;
  }
};

struct Q2_K {
  Byte scales[16], qs[64];
  Half d, dmin;

  SuperBlock unpack() const {
    SuperBlock out{d, dmin};
    add_fields<2, 32>(qs, out.codes);
    for (int i = 0; i < 16; ++i) {
      out.group_scales[i] = scales[i] & 0xF;
      out.group_minimums[i] = scales[i] >> 4;
    }
    return out;
  }
};

struct Q3_K {
  Byte hmask[32], qs[64], scales_l[8], scales_h[4];
  Half d;

  SuperBlock unpack() const {
    SuperBlock out{.scale = d, .bias = -32};
    add_fields<2, 32>(qs, out.codes);
    add_fields<1, 32, 2>(hmask, out.codes);
    add_fields<4, 8>(scales_l, out.group_scales);
    add_fields<2, 4, 4>(scales_h, out.group_scales);
    return out;
  }
};

/// Eight scales and minimums of six bits. The last four take their top bits from the bytes of the first four.
struct ScalesAndMinimums {
  Half d, dmin;
  Byte scales[4], minimums[4], others[4];

  SuperBlock unpack() const {
    SuperBlock out{d, dmin};
    for (int i = 0; i < 4; ++i) {
      out.group_scales[i] = scales[i] & 0x3F;
      out.group_minimums[i] = minimums[i] & 0x3F;
      out.group_scales[4 + i] = (others[i] & 0xF) | scales[i] >> 6 << 4;
      out.group_minimums[4 + i] = others[i] >> 4 | minimums[i] >> 6 << 4;
    }
    return out;
  }
};

struct Q4_K {
  ScalesAndMinimums scales;
  Byte qs[128];

  SuperBlock unpack() const {
    SuperBlock out = scales.unpack();
    add_fields<4, 32>(qs, out.codes);
    return out;
  }
};

struct Q5_K {
  ScalesAndMinimums scales;
  Byte qh[32], qs[128];

  SuperBlock unpack() const {
    SuperBlock out = scales.unpack();
    add_fields<4, 32>(qs, out.codes);
    add_fields<1, 32, 4>(qh, out.codes);
    return out;
  }
};

struct Q6_K {
  Byte ql[128], qh[64], scales[16];
  Half d;

  SuperBlock unpack() const {
    SuperBlock out{.scale = d, .bias = -128};
    add_fields<4, 64>(ql, out.codes);
    add_fields<2, 32, 4>(qh, out.codes);
    for (int i = 0; i < 16; ++i) out.group_scales[i] = scales[i] ^ 0x80;
    return out;
  }
};

struct IQ4_XS {
  Half d;
  Byte scales_h[2], scales_l[4], qs[128];

  SuperBlock unpack() const {
    SuperBlock out{.scale = d, .bias = -32};
    add_fields<4, 16>(qs, out.codes);
    add_fields<4, 1>(scales_l, out.group_scales);
    add_fields<2, 1, 4>(scales_h, out.group_scales);
    return out;
  }
};

/// The smallest types store seven signs of eight: the number of minuses is always even.
inline unsigned with_parity(unsigned signs) { return (signs & 0x7F) | std::popcount(signs & 0x7F) % 2 << 7; }

/// Sets the `index`th eight codes, from the entries of their two halves.
inline void set_words(SuperBlock& out, std::size_t index, unsigned first, unsigned second, unsigned signs) {
  out.words[2 * index] = codebook_word(first, signs);
  out.words[2 * index + 1] = codebook_word(second, signs >> 4);
}

/// Of 32 values: four times seven signs, and then a scale.
struct SignsAndScale {
  Byte bytes[4];

  unsigned signs(std::size_t index) const {
    return with_parity(std::bit_cast<std::uint32_t>(*this) >> 7 * index);
  }
  Byte scale() const { return bytes[3] >> 4; }
};

struct IQ2_XXS {
  Half d;
  struct {
    Byte qs[4];
    SignsAndScale rest;
  } groups[8];

  SuperBlock unpack() const {
    SuperBlock out{d};
    for (std::size_t i = 0; i < 32; ++i) {
      const auto& [qs, rest] = groups[i / 4];
      set_words(out, i, qs[i % 4], qs[i % 4], rest.signs(i % 4));
      out.group_scales[i / 4] = rest.scale();
    }
    return out;
  }
};

struct IQ2_XS {
  Half d;
  Byte qs[32][2], scales[8];

  SuperBlock unpack() const {
    SuperBlock out{d};
    for (std::size_t i = 0; i < 32; ++i) {
      const unsigned entry = qs[i][0] | (qs[i][1] & 1) << 8;
      set_words(out, i, entry, entry, with_parity(qs[i][1] >> 1));
    }
    add_fields<4, 1>(scales, out.group_scales);
    return out;
  }
};

struct IQ2_S {
  Half d;
  Byte qs[32], signs[32], qh[8], scales[8];

  SuperBlock unpack() const {
    SuperBlock out{d};
    for (std::size_t i = 0; i < 32; ++i) {
      const unsigned entry = qs[i] | (qh[i / 4] >> i % 4 * 2 & 3) << 8;
      set_words(out, i, entry, entry, signs[i]);
    }
    add_fields<4, 1>(scales, out.group_scales);
    return out;
  }
};

struct IQ3_XXS {
  Half d;
  Byte qs[32][2];
  SignsAndScale rest[8];

  SuperBlock unpack() const {
    SuperBlock out{d};
    for (std::size_t i = 0; i < 32; ++i) {
      set_words(out, i, qs[i][0], qs[i][1], rest[i / 4].signs(i % 4));
      out.group_scales[i / 4] = rest[i / 4].scale();
    }
    return out;
  }
};

struct IQ3_S {
  Half d;
  Byte qs[32][2], qh[8], signs[32], scales[4];

  SuperBlock unpack() const {
    SuperBlock out{d};
    for (std::size_t i = 0; i < 32; ++i) {
      const unsigned high = qh[i / 4] >> i % 4 * 2;
      set_words(out, i, qs[i][0] | (high & 1) << 8, qs[i][1] | (high & 2) << 7, signs[i]);
    }
    add_fields<4, 1>(scales, out.group_scales);
    return out;
  }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace cleave::checkpoint::ggml
