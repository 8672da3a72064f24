#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/top_k.hpp"

namespace cleave {
namespace {

/// A 16-bit format, as IEEE 754 defines it from the width of its fraction.
struct HalfFormat {
  DType type;
  int fraction_bits;
  float (*decode)(std::uint16_t);
  std::uint16_t (*encode)(float);

  int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }

  /// Without the sign. The pattern of infinity gives the power of two at which rounding overflows.
  double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int significand = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - (0x3FFF >> fraction_bits) - fraction_bits);
  }
};

constexpr int kSign = 0x8000;
constexpr std::array<HalfFormat, 2> kHalfFormats = {{
    {DType::bfloat16, 7, from_bfloat16, to_bfloat16},
    {DType::float16, 10, from_float16, to_float16},
}};

TEST(DType, DecodesEveryHalfByItsDefinition) {
  for (const HalfFormat& format : kHalfFormats) {
    for (int bits = 0; bits <= format.infinity(); ++bits) {
      const double expected = bits < format.infinity() ? format.magnitude(bits) : INFINITY;
      ASSERT_EQ(format.decode(bits), expected) << name_of(format.type) << " " << bits;
      ASSERT_EQ(format.decode(bits | kSign), -expected) << name_of(format.type) << " " << bits;
    }
    EXPECT_TRUE(std::signbit(format.decode(kSign)));
  }
}

TEST(DType, RoundsToNearestWithTiesToEven) {
  for (const HalfFormat& format : kHalfFormats) {
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto tie = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      for (const auto& [value, expected] : {std::pair{static_cast<float>(format.magnitude(bits)), bits},
                                            {std::nextafter(tie, 0.0F), bits},
                                            {tie, bits + bits % 2},
                                            {std::nextafter(tie, INFINITY), bits + 1}}) {
        ASSERT_EQ(format.encode(value), expected) << name_of(format.type) << " " << value;
        ASSERT_EQ(format.encode(-value), expected | kSign) << name_of(format.type) << " " << value;
      }
    }
  }
}

TEST(DType, KeepsInfinitiesAndNaNs) {
  for (const HalfFormat& format : kHalfFormats) {
    EXPECT_EQ(round_to(format.type, -INFINITY), -INFINITY);
    EXPECT_EQ(round_to(format.type, std::numeric_limits<float>::max()), INFINITY);
    for (const std::uint32_t nan : {0x7F800001U, 0x7FC00000U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
      EXPECT_TRUE(std::isnan(round_to(format.type, std::bit_cast<float>(nan)))) << nan;
    }
    for (int bits = format.infinity() + 1; bits < kSign; ++bits) {
      ASSERT_TRUE(std::isnan(format.decode(bits)) && std::isnan(format.decode(bits | kSign))) << bits;
    }
  }
}

TEST(DType, WidensFromUnalignedBytes) {
  alignas(float) constexpr std::array<std::uint8_t, 5> kBytes = {0xFF, 0x00, 0x00, 0xC0, 0x3F};
  const auto widened = [&](DType type, int count) {
    std::vector<float> out(count);
    widen(type, std::as_bytes(std::span(kBytes)).data() + 1, out);
    return out;
  };
  EXPECT_EQ(widened(DType::float32, 1), std::vector{1.5F});
  EXPECT_EQ(widened(DType::bfloat16, 2), (std::vector{0.0F, 1.5F}));
  EXPECT_EQ(widened(DType::float16, 2), (std::vector{0.0F, 1.9375F}));
}

TEST(DType, IsFoundByItsName) {
  for (const DType type : {DType::float32, DType::bfloat16, DType::float16, DType::int8}) {
    EXPECT_EQ(dtype_named(name_of(type)), type);
  }
  EXPECT_EQ(name_of(DType::bfloat16), "bfloat16");
  EXPECT_EQ(dtype_named("float64"), std::nullopt);
}

TEST(ByteSize, ReadsBinaryAndDecimalUnits) {
  const std::vector<std::pair<std::string_view, std::int64_t>> cases = {
      {"1", 1},
      {"4096 B", 4096},
      {"64k", 65'536},
      {"64KB", 64'000},
      {"64M", 67'108'864},
      {"3Mi", 3'145'728},
      {"1.5GiB", 1'610'612'736},
      {"2 gb", 2'000'000'000},
      {"0.5T", 549'755'813'888},
      {"0.3MB", 300'000},
  };
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_byte_size(text), bytes) << text;
}

TEST(ByteSize, RefusesWhatIsNoSize) {
  for (const char* text :
       {"", "G", "0", "0.5", "-1G", "1e9", "nan", "inf", "1X", "1GG", "1,5G", "0x10", "99999999T"}) {
    EXPECT_THROW(parse_byte_size(text), Error) << text;
  }
}

TEST(ByteSize, IsWrittenInTheLargestUnitThatFits) {
  EXPECT_EQ(format_byte_size(0), "0 B");
  EXPECT_EQ(format_byte_size(1023), "1023 B");
  EXPECT_EQ(format_byte_size(1024), "1.0 KiB");
  EXPECT_EQ(format_byte_size(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(format_byte_size(2 * kGiB * kMiB), "2048.0 TiB");
}

TEST(RandomBits, AreSplitMix64) {
  EXPECT_EQ(random_bits(0, 0), 0xE220A8397B1DCDAF);
  EXPECT_EQ(random_bits(0, 1), 0x6E789E6AA1B965F4);
}

TEST(FindLargest, SortsAndGivesTiesToTheLowerIndex) {
  constexpr std::array kLevels = {-INFINITY, -1.0F, -0.0F, 0.0F, 2.0F, INFINITY};
  std::mt19937 generator(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<float> values(1 + generator() % 20);
    for (float& value : values) value = kLevels[generator() % kLevels.size()];
    std::vector<int> expected(values.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::sort(expected, {}, [&](int index) { return std::pair{-values[index], index}; });
    expected.resize(generator() % (values.size() + 1));

    std::vector<int> largest(expected.size());
    top_k_indices(values, largest);
    ASSERT_EQ(largest, expected) << testing::PrintToString(values);
  }
}

TEST(FindLargest, GivesDistinctIndicesAmongNaNs) {
  constexpr int kCount = 6;
  for (int nans = 0; nans < 1 << kCount; ++nans) {
    std::vector<float> values = {3, 1, 4, 1, 5, 2};
    for (int i = 0; i < kCount; ++i) values[i] = (nans >> i) % 2 == 1 ? NAN : values[i];
    for (int kept = 1; kept <= kCount; ++kept) {
      std::vector<int> largest(kept, -1);
      top_k_indices(values, largest);
      const std::set<int> distinct(largest.begin(), largest.end());
      ASSERT_TRUE(std::ssize(distinct) == kept && *distinct.begin() >= 0 && *distinct.rbegin() < kCount)
          << testing::PrintToString(values) << " gave " << testing::PrintToString(largest);
    }
  }
}

}  // namespace
}  // namespace cleave
