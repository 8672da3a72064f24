#include "checkpoint/read_hasher.hpp"

#include <algorithm>
#include <set>

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"

namespace cleave::checkpoint {
namespace {

/// A stack of three matrices, of five rows of seven bytes.
class HashedStack {
 public:
  static constexpr std::int64_t kRowBytes = 7;
  static constexpr std::int64_t kMatrixBytes = 5 * kRowBytes;

  HashedStack() {
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(random_bits(0, i));
  }

  void read(std::int64_t first, std::int64_t count) {
    hasher.note(first, std::span(bytes).subspan(first, count));
  }

  std::uint64_t finish(std::int64_t matrix) {
    return hasher.finish(matrix, [this](std::int64_t first, std::span<std::byte> out) {
      bytes_read_again += std::ssize(out);
      read(first, std::ssize(out));
    });
  }

  std::vector<std::byte> bytes = std::vector<std::byte>(3 * kMatrixBytes);
  ReadHasher hasher{5, kRowBytes};
  std::int64_t bytes_read_again = 0;
};

TEST(ReadHasher, DoesNotDependOnHowTheBytesWereRead) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    HashedStack stack;
    for (std::uint64_t trial = 0; trial < seed % 10; ++trial) {
      const std::uint64_t first = random_bits(seed, 2 * trial) % stack.bytes.size();
      const std::uint64_t count = random_bits(seed, 2 * trial + 1) % (stack.bytes.size() - first + 1);
      stack.read(static_cast<std::int64_t>(first), static_cast<std::int64_t>(count));
    }
    for (const int matrix : {0, 1, 2}) EXPECT_EQ(stack.finish(matrix), HashedStack().finish(matrix)) << seed;
  }
}

TEST(ReadHasher, ReadsNothingTwiceAndLeavesOtherExpertsAlone) {
  HashedStack stack;
  stack.read(HashedStack::kMatrixBytes + 2 * HashedStack::kRowBytes, 3 * HashedStack::kRowBytes);
  stack.read(HashedStack::kMatrixBytes, 2 * HashedStack::kRowBytes);
  EXPECT_EQ(stack.hasher.touched_matrices(), std::vector<std::int64_t>{1});
  stack.finish(1);
  EXPECT_EQ(stack.bytes_read_again, 0);
}

TEST(ReadHasher, SeesEveryByteAndTheOrderOfTheRows) {
  std::set<std::uint64_t> hashes = {HashedStack().finish(0)};
  for (std::int64_t i = 0; i < HashedStack::kMatrixBytes; ++i) {
    HashedStack stack;
    stack.bytes[i] ^= std::byte{1};
    EXPECT_TRUE(hashes.insert(stack.finish(0)).second) << i;
    EXPECT_EQ(stack.finish(1), HashedStack().finish(1));
  }
  HashedStack stack;
  const auto second_row = stack.bytes.begin() + HashedStack::kRowBytes;
  std::swap_ranges(stack.bytes.begin(), second_row, second_row);
  EXPECT_TRUE(hashes.insert(stack.finish(0)).second);
}

}  // namespace
}  // namespace cleave::checkpoint
