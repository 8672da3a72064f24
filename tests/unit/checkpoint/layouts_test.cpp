// Each safetensors layout against what its own package decodes. tools/oracle_layouts.py wrote layouts/.

#include <cmath>
#include <map>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/safetensors_file.hpp"

namespace cleave::checkpoint {
namespace {

using enum WeightEncoding;

struct RecordedLayout {
  const char* name;
  WeightEncoding encoding;
  float tolerance = 0;  // relative
};

// Most values are exact in float32. NVFP4's three factors have no exact product there: they and we each round
// twice, in other orders. With a full float32 scale, we round its products with the code and the zero point.
constexpr float kFourRoundings = 4 * 0x1p-24F;
constexpr float kRoundingsOf8And9 = (8 + 9 + 1) * 0x1p-24F;

void PrintTo(const RecordedLayout& layout, std::ostream* out) { *out << layout.name; }

constexpr RecordedLayout kRecordedLayouts[] = {
    {"int4_bfloat16", int4},
    {"int4_float16", q4_0},
    {"int4_float32", int4_zp32, kRoundingsOf8And9},
    {"int4_128", int4_zp128},
    {"int4_channel", int4_zp128},
    {"int4_zero_points_32", int4_zp32},
    {"int4_zero_points_128", int4_zp128},
    {"nvfp4", nvfp4, kFourRoundings},
    {"mxfp4", mxfp4},
    {"int8_tensor", int8},
    {"fp8_tensor", float8},
    {"fp8_channel", float8},
    {"fp8_block", float8},
    {"modelopt_nvfp4", nvfp4, kFourRoundings},
    {"modelopt_fp8_tensor", float8},
    {"modelopt_fp8_channel", float8},
    {"modelopt_fp8_block", float8},
    {"awq_64", int4_zp32},
    {"awq_128", int4_zp128},
    {"gptq_32", int4_zp32},
    {"gptq_channel", int4_zp128},
    {"gptq_v2", int4_zp32},
};

class Layouts : public testing::TestWithParam<RecordedLayout> {
 protected:
  void SetUp() override {
    const std::filesystem::path folder = CLEAVE_LAYOUTS;
    const Json configs = read_json_object(folder / "configs.json");
    ASSERT_EQ(configs.size(), std::size(kRecordedLayouts));
    checkpoint = open_safetensors(folder, {configs.at(name), "configs.json"});
    const Shape shape = read_safetensors_header(folder / "model.safetensors").at(name + ".values").shape;
    ours = checkpoint->tensor(name + ".weight", shape);
    theirs = checkpoint->tensor(name + ".values", shape);
  }

  const std::string name = GetParam().name;
  std::unique_ptr<Checkpoint> checkpoint;
  StoredMatrix ours, theirs;
};

void expect_same_values(const StoredMatrix& ours, const StoredMatrix& theirs) {
  ASSERT_EQ(ours.encoding, Layouts::GetParam().encoding);
  const std::vector<float> values = ours.read_all();
  const std::vector<float> expected = theirs.read_all();
  const float tolerance = Layouts::GetParam().tolerance;
  for (std::size_t i = 0; i < values.size(); ++i)
    ASSERT_NEAR(values[i], expected[i], tolerance * std::abs(expected[i])) << "value " << i;
}

TEST_P(Layouts, DecodeAsTheirOwnPackagesDo) {
  expect_same_values(ours, theirs);
  const std::int64_t first = scale_block(ours.encoding);
  const auto corner = [&](const StoredMatrix& matrix) {
    return matrix.slice_rows(5, 6).slice_cols(first, matrix.cols - first - 3);
  };
  expect_same_values(corner(ours), corner(theirs));
}

TEST_P(Layouts, HashAndAccountForAllTheirTensors) {
  ours.read_all();
  std::map<std::string, bool> is_hashed;
  for (const std::string& stored : checkpoint->stored_names()) {
    if (checkpoint->name_in_model(stored) != name + ".weight") continue;
    is_hashed[stored] = false;
    for (const std::string& part : checkpoint->scales_of(stored)) is_hashed[part] = false;
  }
  for (const ShardHashes& shard : checkpoint->hash_what_was_read()) {
    for (const MatrixHash& matrix : shard.matrices) is_hashed.at(matrix.tensor) = true;
  }
  for (const std::string& stored : checkpoint->stored_names()) {
    if (!stored.starts_with(name + ".") || stored.ends_with(".values")) continue;
    ASSERT_TRUE(is_hashed.contains(stored)) << stored;
    EXPECT_EQ(is_hashed[stored], !stored.ends_with("_shape")) << stored;
  }
}

INSTANTIATE_TEST_SUITE_P(, Layouts, testing::ValuesIn(kRecordedLayouts), testing::PrintToStringParamName());

}  // namespace
}  // namespace cleave::checkpoint
