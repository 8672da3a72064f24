#include "tensor/stored_matrix.hpp"

#include <cmath>
#include <numeric>
#include <stdexcept>

#include <gtest/gtest.h>

#include "base/temporary_folder.hpp"
#include "checkpoint/checkpoint.hpp"

namespace cleave::checkpoint {
namespace {

/// Each value is `start` plus its index. `reads`, if given, counts the values that are read.
StoredMatrix counting(int rows, int cols, float start = 0, WeightEncoding encoding = WeightEncoding::float32,
                      std::int64_t* reads = nullptr) {
  return {rows, cols, encoding, [=](std::int64_t first, std::span<float> out) {
            EXPECT_TRUE(first >= 0 && first + std::ssize(out) <= std::int64_t{rows} * cols)
                << "a read outside";
            std::iota(out.begin(), out.end(), start + static_cast<float>(first));
            if (reads != nullptr) *reads += std::ssize(out);
          }};
}

/// Tries every run of values, from every start.
void expect_values(const StoredMatrix& matrix, const std::vector<float>& values) {
  ASSERT_EQ(matrix.read_all(), values);
  for (int first = 0; first < std::ssize(values); ++first) {
    for (int end = first; end <= std::ssize(values); ++end) {
      std::vector<float> run(end - first);
      matrix.read(first, run);
      ASSERT_EQ(run, std::vector(values.begin() + first, values.begin() + end)) << first << " to " << end;
    }
  }
}

TEST(StoredMatrix, IsSlicedEitherWay) {
  const StoredMatrix matrix = counting(4, 5);
  expect_values(matrix.slice_rows(2, 2), {10, 11, 12, 13, 14, 15, 16, 17, 18, 19});
  expect_values(matrix.slice_cols(3, 2), {3, 4, 8, 9, 13, 14, 18, 19});
  expect_values(matrix.slice_cols(0, 5), matrix.read_all());
  expect_values(matrix.slice_rows(1, 2).slice_cols(1, 3), {6, 7, 8, 11, 12, 13});
  expect_values(matrix.slice_cols(1, 4).slice_rows(1, 2).slice_cols(2, 1), {8, 13});
  expect_values(matrix.slice_rows(4, 0), {});
  expect_values(matrix.slice_cols(5, 0), {});
}

TEST(StoredMatrix, RefusesASliceOutsideIt) {
  const StoredMatrix matrix = counting(4, 5);
  for (const auto& [first, count] : {std::pair{-1, 2}, {3, 3}, {2, -1}}) {
    EXPECT_THROW(matrix.slice_rows(first, count), std::logic_error) << first << " " << count;
    EXPECT_THROW(matrix.slice_cols(first, count), std::logic_error) << first << " " << count;
  }
  EXPECT_THROW(stack(matrix, counting(4, 4)), std::logic_error);
}

TEST(StoredMatrix, IsReadAcrossTheSeamsOfAStack) {
  const StoredMatrix stacked = stack(stack(counting(1, 3), counting(2, 3, 100)), counting(1, 3, 200));
  expect_values(stacked, {0, 1, 2, 100, 101, 102, 103, 104, 105, 200, 201, 202});
  expect_values(stacked.slice_rows(2, 2).slice_cols(1, 2), {104, 105, 201, 202});
  expect_values(stack(counting(0, 2), counting(1, 2, 7)), {7, 8});
}

TEST(StoredMatrix, StacksIntoATypeThatHoldsBoth) {
  const StoredMatrix brain = counting(1, 1, 0, WeightEncoding::bfloat16);
  EXPECT_EQ(stack(brain, brain).encoding, WeightEncoding::bfloat16);
  EXPECT_EQ(stack(brain, counting(1, 1, 0, WeightEncoding::float16)).encoding, WeightEncoding::float32);
}

TEST(StoredMatrix, ReadsOnlyItsOwnPartAndOnlyWhenAsked) {
  std::int64_t reads = 0;
  const StoredMatrix whole = counting(100, 100, 0, WeightEncoding::float32, &reads);
  const StoredMatrix part = stack(whole, whole).slice_rows(98, 5).slice_cols(10, 7);
  EXPECT_EQ(reads, 0);
  part.read_all();
  EXPECT_EQ(reads, 5 * 7);
}

std::unique_ptr<Checkpoint> dummy(std::string_view config) {
  const TemporaryFolder folder;
  folder.write("config.json", config);
  return make_dummy_checkpoint(Config::read(folder.path(), ""));
}

TEST(DummyCheckpoint, IsTheSameHoweverItIsCut) {
  const std::vector<float> whole = dummy("{}")->tensor("experts", {2, 3, 13}).read_all();
  const StoredMatrix again = dummy("{}")->tensor("experts", {2, 3, 13});
  ASSERT_EQ(again.rows, 6);
  expect_values(again, whole);
  expect_values(again.slice_rows(3, 2).slice_cols(7, 2), {whole[46], whole[47], whole[59], whole[60]});
}

TEST(DummyCheckpoint, DiffersFromNameToName) {
  const auto values = [](const std::string& name) { return dummy("{}")->tensor(name, {4, 4}).read_all(); };
  EXPECT_NE(values("layers.1.experts.2.weight"), values("layers.2.experts.1.weight"));
  EXPECT_NE(values("experts.12.weight"), values("experts.21.weight"));
}

TEST(DummyCheckpoint, KeepsActivationsNearUnitSize) {
  const std::vector<float> values = dummy("{}")->tensor("up_proj.weight", {100, 400}).read_all();
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 100, 0, 0.5);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 100, 1, 0.03);
  EXPECT_EQ(dummy("{}")->tensor("norm.weight", {9}).read_all(), std::vector(9, 1.0F));
}

TEST(DummyCheckpoint, HoldsValuesOfTheConfigsType) {
  for (const auto& [config, encoding] :
       {std::pair{R"({"torch_dtype": "bfloat16"})", WeightEncoding::bfloat16},
        {R"({"dtype": "float16", "torch_dtype": "float32"})", WeightEncoding::float16}}) {
    const StoredMatrix matrix = dummy(config)->tensor("weight", {20, 30});
    EXPECT_EQ(matrix.encoding, encoding);
    for (const float value : matrix.read_all()) ASSERT_EQ(round_to(dtype_of(encoding), value), value);
  }
  EXPECT_THROW(dummy(R"({"dtype": "int8"})"), Error);
}

}  // namespace
}  // namespace cleave::checkpoint
