#pragma once

#include <cstdint>

// The levels of codes that are not evenly spaced, and the codebooks. All but E2M1's are constants of GGUF's
// IQ types, which Iwan Kawrakow designed for ggml (github.com/ggml-org/llama.cpp, ggml/src/ggml-common.h,
// MIT).
namespace cleave::inline tensor {

struct LevelTable {
  std::int8_t levels[16];
};

constexpr LevelTable kDoubledE2m1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
constexpr LevelTable kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr LevelTable kIq2Levels = {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
constexpr LevelTable kIq3XxsLevels = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
constexpr LevelTable kIq3SLevels = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

/// An entry gives the low three bits of four or eight codes: the first four in the low nibbles of its bytes,
/// and any others in the high nibbles. A code's top bit is its sign, which is stored apart.
struct Codebook {
  const std::uint32_t* entries = nullptr;
  int index_bits = 0;
  int values = 0;  // of an entry
};

constexpr int kCodebookSignShift = 12;
/// Four codes. Both halves of an entry of eight name its index.
constexpr std::uint16_t codebook_word(unsigned index, unsigned signs) {
  return static_cast<std::uint16_t>(index | (signs & 0xF) << kCodebookSignShift);
}

// NOLINTBEGIN(readability-identifier-naming): constexpr where they are defined
extern const std::uint32_t kIq2XxsEntries[256];
extern const std::uint32_t kIq2XsEntries[512];
extern const std::uint32_t kIq2SEntries[1024];
extern const std::uint32_t kIq3XxsEntries[256];
extern const std::uint32_t kIq3SEntries[512];
// NOLINTEND(readability-identifier-naming)

}  // namespace cleave::inline tensor
