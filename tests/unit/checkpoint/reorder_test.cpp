#include "tensor/reorder.hpp"

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "checkpoint/gguf/block_decoders.hpp"

namespace cleave::checkpoint {
namespace {

constexpr std::int64_t kRows = 6;
constexpr std::int64_t kCols = 512;

/// Q4_K, whose blocks have scales and minimums at two levels. Without bit 6, every float16 is finite.
StoredMatrix random_q4_k() {
  const auto read = [](std::int64_t at, std::span<std::byte> out) {
    for (std::byte& byte : out) byte = static_cast<std::byte>(random_bits(7, at++) & 0xBF);
  };
  return decode_matrix(12, kRows, kCols, read, "a test");
}

/// Compares a window that starts in neither the first row nor the first block.
void expect_reordered(const StoredMatrix& reordered, const RunOrder& rows, const RunOrder& cols) {
  const auto source_of = [](const RunOrder& order, std::int64_t extent, std::int64_t index) {
    const std::int64_t run = extent / std::ssize(order);
    return order[index / run] * run + index % run;
  };
  const std::vector<float> all = random_q4_k().read_all();
  std::vector<float> expected;
  for (std::int64_t row = 1; row < 5; ++row) {
    for (std::int64_t col = 128; col < 384; ++col)
      expected.push_back(all[source_of(rows, kRows, row) * kCols + source_of(cols, kCols, col)]);
  }
  EXPECT_EQ(reordered.slice_rows(1, 4).slice_cols(128, 256).read_all(), expected);
}

TEST(Reorder, RowsKeepTheirCodes) {
  const StoredMatrix reordered = reorder_rows(random_q4_k(), {2, 0, 1});
  EXPECT_EQ(reordered.encoding, WeightEncoding::q4_k);
  expect_reordered(reordered, {2, 0, 1}, {0});
}

TEST(Reorder, ColumnsKeepTheirCodesInRunsOfWholeBlocks) {
  for (const RunOrder& order : {RunOrder{1, 0}, RunOrder{2, 3, 1, 0}}) {
    const StoredMatrix reordered = reorder_cols(random_q4_k(), order);
    EXPECT_EQ(reordered.encoding, WeightEncoding::q4_k);
    expect_reordered(reordered, {0}, order);
  }
}

TEST(Reorder, RunsThatCutABlockBecomeFloats) {
  const RunOrder order{3, 7, 0, 5, 1, 2, 6, 4};
  const StoredMatrix reordered = reorder_cols(random_q4_k(), order);
  EXPECT_EQ(reordered.encoding, WeightEncoding::float32);
  expect_reordered(reordered, {0}, order);
}

}  // namespace
}  // namespace cleave::checkpoint
