#include <cmath>
#include <numeric>
#include <set>
#include <thread>

#include <nlohmann/json.hpp>

#include "base/arithmetic.hpp"
#include "base/temporary_folder.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/helpers.hpp"

namespace cleave::checkpoint {
namespace {

Config config_of(std::string_view text) { return {parse_json(text, "a test"), "config.json"}; }

TEST(SmallFloats, HaveTheValuesOfTheirDefinitions) {
  for (int code = 0; code < 0x7F; ++code) {
    const double value = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
    ASSERT_EQ(from_e4m3(code), value);
    ASSERT_EQ(from_e4m3(code | 0x80), -value);
  }
  EXPECT_EQ(from_e4m3(0x7E), 448);
  for (int code = 0; code < 0xFF; ++code) {
    ASSERT_EQ(from_e8m0(code), std::ldexp(1.0, code - 127));
    ASSERT_TRUE(is_e8m0(from_e8m0(code)));
  }
  EXPECT_TRUE(std::isnan(from_e4m3(0x7F)) && std::isnan(from_e4m3(0xFF)) && std::isnan(from_e8m0(0xFF)));
  for (const float value : {0.0F, -1.0F, 3.0F, INFINITY, NAN}) EXPECT_FALSE(is_e8m0(value)) << value;
}

TEST(WeightEncoding, BeginsWithTheDTypes) {
  for (const DType type : {DType::float32, DType::bfloat16, DType::float16, DType::int8}) {
    const WeightEncoding encoding = encoding_of(type);
    EXPECT_EQ(name_of(encoding), name_of(type));
    EXPECT_EQ(value_bytes(encoding, 3), 3 * size_of(type));
    EXPECT_EQ(is_quantized(encoding), is_quantized(type));
  }
}

struct Stored {
  std::string name;
  std::string dtype;
  Shape shape;
  std::string bytes;
};

/// Codes that are never NaN as float8.
std::string some_codes(int count) {
  std::string bytes(count, 0);
  for (int i = 0; i < count; ++i) bytes[i] = static_cast<char>(random_bits(1, i) & 0xFE);
  return bytes;
}

/// 0.3, 1.3, 2.3 and so on.
std::vector<float> some_scales(int count) {
  std::vector<float> scales(count);
  std::iota(scales.begin(), scales.end(), 0.3F);
  return scales;
}

class QuantizedFile : public testing::Test {
 protected:
  void write(const std::vector<Stored>& tensors) const {
    Json header;
    std::string data;
    for (const auto& [name, dtype, shape, bytes] : tensors) {
      header[name] = {
          {"dtype", dtype}, {"shape", shape}, {"data_offsets", {data.size(), data.size() + bytes.size()}}};
      data += bytes;
    }
    folder.write(file_name, file_of(header.dump(), data));
  }

  std::unique_ptr<Checkpoint> open(const std::vector<Stored>& tensors, std::string_view config = "{}") const {
    write(tensors);
    return open_safetensors(folder.path(), config_of(config));
  }

  /// In blocks of 128 by 128, each with another scale.
  StoredMatrix float8(int rows, int cols) {
    const Shape blocks = {ceil_div(rows, 128), ceil_div(cols, 128)};
    return open({{"w.weight", "F8_E4M3", {rows, cols}, some_codes(rows * cols)},
                 {"w.weight_scale_inv", "F32", blocks, bytes_of(some_scales(blocks[0] * blocks[1]))}})
        ->weight("w", rows, cols);
  }

  TemporaryFolder folder;
  std::string file_name = "model.safetensors";
};

template <typename ValueAt>
testing::AssertionResult holds(const StoredMatrix& matrix, WeightEncoding encoding, const ValueAt& value_at) {
  if (matrix.encoding != encoding)
    return testing::AssertionFailure() << "the type is " << name_of(matrix.encoding);
  const std::vector<float> values = matrix.read_all();
  for (int i = 0; i < std::ssize(values); ++i) {
    if (values[i] != value_at(i / matrix.cols, i % matrix.cols)) {
      return testing::AssertionFailure() << "row " << i / matrix.cols << ", column " << i % matrix.cols;
    }
  }
  std::vector<float> middle(values.size() / 3);
  matrix.read(std::ssize(middle) + 1, middle);
  return testing::AssertionResult(std::equal(middle.begin(), middle.end(), &values[middle.size() + 1]));
}

TEST_F(QuantizedFile, Float8HasBlockCountsRoundedUp) {
  const std::string codes = some_codes(130 * 300);
  const std::vector<float> scales = some_scales(6);
  EXPECT_TRUE(holds(float8(130, 300), WeightEncoding::float8, [&](int row, int col) {
    return from_e4m3(codes[row * 300 + col]) * scales[row / 128 * 3 + col / 128];
  }));
}

TEST_F(QuantizedFile, StackedFloat8StartsNewBlocksWithEachMatrix) {
  const std::string codes = some_codes(2 * 130 * 4);
  const auto checkpoint =
      open({{"up", "F8_E4M3", {2, 130, 4}, codes}, {"up_scale_inv", "U8", {2, 2, 1}, "\x7F\x7E\x7D\x7C"}});
  const StoredMatrix matrix = checkpoint->tensor("up", {2, 130, 4});
  const auto value_at = [&](int row, int col) {
    return std::ldexp(from_e4m3(codes[row * 4 + col]), -(row / 130 * 2 + row % 130 / 128));
  };
  EXPECT_TRUE(holds(matrix, WeightEncoding::float8, value_at));
  EXPECT_TRUE(holds(transpose(matrix), WeightEncoding::float32,
                    [&](int row, int col) { return value_at(col, row); }));
}

TEST_F(QuantizedFile, Float8InOtherBlocksIsWidened) {
  const std::string codes = some_codes(3 * 5);
  const std::vector<float> scales = some_scales(4);
  const auto checkpoint =
      open({{"w.weight", "F8_E4M3", {3, 5}, codes}, {"w.scale", "F32", {2, 2}, bytes_of(scales)}},
           R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 4]}})");
  EXPECT_TRUE(holds(checkpoint->weight("w", 3, 5), WeightEncoding::float32, [&](int row, int col) {
    return from_e4m3(codes[row * 5 + col]) * scales[row / 2 * 2 + col / 4];
  }));
}

TEST_F(QuantizedFile, Mxfp4HasTheFirstValueInTheLowNibble) {
  constexpr std::array<float, 16> kValues = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  std::string codes;
  while (codes.size() < 64) codes += "\x10\x32\x54\x76\x98\xBA\xDC\xFE";
  const StoredMatrix matrix =
      open({{"w.weight", "I8", {2, 32}, codes}, {"w.scale", "F8_E8M0", {2, 2}, "\x7F\x80\x81\x82"}})
          ->weight("w", 2, 64);
  const auto from = [&](int first) {
    return [&, first](int row, int col) {
      return std::ldexp(kValues[(first + col) % 16], 2 * row + (first + col) / 32);
    };
  };
  EXPECT_TRUE(holds(matrix, WeightEncoding::mxfp4, from(0)));
  EXPECT_TRUE(holds(matrix.slice_cols(32, 7), WeightEncoding::mxfp4, from(32)));
  EXPECT_TRUE(holds(matrix.slice_cols(3, 40), WeightEncoding::float32, from(3)));
}

TEST_F(QuantizedFile, Int8HasAScaleForEachRow) {
  file_name = "quant_model_weights.safetensors";
  folder.write(
      "quant_model_description.json",
      R"({"version": "1.0.0", "group_size": 0, "w.weight": "W8A8_DYNAMIC", "norm.weight": "FLOAT"})");
  const StoredMatrix matrix =
      open({{"w.weight", "I8", {2, 3}, "\x01\x7F\x80\xFF\x02\x03"},
            {"w.weight_scale", "BF16", {2, 1}, bytes_of<std::uint16_t>({0x3F00, 0x4000})},
            {"w.weight_offset", "F32", {2, 1}, bytes_of<float>({0, 0})}})
          ->weight("w", 2, 3);
  EXPECT_EQ(matrix.read_all(), (std::vector<float>{0.5, 63.5, -64, -2, 4, 6}));
  EXPECT_EQ(matrix.slice_cols(1, 1).encoding, WeightEncoding::int8);
  EXPECT_EQ(matrix.slice_cols(1, 1).read_all(), (std::vector<float>{63.5, 4}));
  EXPECT_EQ(transpose(matrix).read_all(), (std::vector<float>{0.5, -2, 63.5, 4, -64, 6}));
}

TEST_F(QuantizedFile, StaysFloat8WhileItsBlocksAreWhole) {
  const StoredMatrix matrix = float8(300, 260);
  const std::vector<float> values = matrix.read_all();
  const auto from = [&](int first_row, int first_col) {
    return [&values, first_row, first_col](int row, int col) {
      return values[(first_row + row) % 300 * 260 + first_col + col];
    };
  };
  const auto transposed = [&](int first_row) {
    return [=](int row, int col) { return from(first_row, 0)(col, row); };
  };
  EXPECT_TRUE(holds(matrix.slice_rows(100, 170), WeightEncoding::float8, from(100, 0)));
  EXPECT_TRUE(holds(matrix.slice_rows(1, 200).slice_cols(128, 131), WeightEncoding::float8, from(1, 128)));
  EXPECT_TRUE(holds(matrix.slice_cols(64, 128), WeightEncoding::float32, from(0, 64)));
  EXPECT_TRUE(holds(stack(matrix, matrix).slice_rows(290, 30), WeightEncoding::float8, from(290, 0)));
  EXPECT_TRUE(holds(stack(matrix, transpose(transpose(matrix.slice_rows(0, 9)))), WeightEncoding::float8,
                    from(0, 0)));

  EXPECT_TRUE(holds(transpose(matrix), WeightEncoding::float8, transposed(0)));
  EXPECT_TRUE(holds(transpose(matrix).slice_cols(128, 150), WeightEncoding::float8, transposed(128)));
  EXPECT_TRUE(holds(transpose(matrix.slice_rows(128, 128)), WeightEncoding::float8, transposed(128)));
  EXPECT_TRUE(holds(transpose(matrix.slice_rows(160, 32)), WeightEncoding::float8, transposed(160)));
  EXPECT_TRUE(holds(transpose(matrix.slice_rows(64, 128)), WeightEncoding::float32, transposed(64)));
  EXPECT_TRUE(holds(transpose(stack(matrix, matrix)), WeightEncoding::float32, transposed(0)));
}

TEST_F(QuantizedFile, AStackHasAScaleForEachMatrixOrOneForAll) {
  const std::string codes = some_codes(2 * 3 * 200);
  const std::vector<float> scales = some_scales(2);
  for (const Shape& shape : {Shape{2}, Shape{2, 1, 1}, Shape{}}) {
    const int count = shape.empty() ? 1 : 2;
    const auto checkpoint = open(
        {{"up", "F8_E4M3", {2, 3, 200}, codes}, {"up_scale", "F32", shape, bytes_of(some_scales(count))}});
    EXPECT_TRUE(holds(checkpoint->tensor("up", {2, 3, 200}), WeightEncoding::float8, [&](int row, int col) {
      return from_e4m3(codes[row * 200 + col]) * scales[row / 3 % count];
    }));
  }
}

TEST_F(QuantizedFile, Int4MayHaveUnpackedZeroPoints) {
  const auto with_zero_points = [&](const char* zeros) {
    return open({{"w.weight_packed", "I32", {2, 1}, bytes_of<std::uint32_t>({0xF0, 0x98})},
                 {"w.weight_scale", "F32", {2, 1}, bytes_of<float>({1, 2})},
                 {"w.weight_zero_point", "I8", {2, 1}, zeros}})
        ->weight("w", 2, 2)
        .read_all();
  };
  EXPECT_EQ(with_zero_points("\xF8\x07"), (std::vector<float>{0, 15, -14, -12}));
  EXPECT_TRUE(fails_with([&] { with_zero_points("\x01\x08"); }, {"w.weight_zero_point", "four bits"}));
}

TEST_F(QuantizedFile, GptqsFirstFormatRestoresAZeroPointOfZero) {
  const auto checkpoint =
      open({{"w.qweight", "I32", {1, 8}, std::string(32, 0)},
            {"w.qzeros", "I32", {1, 1}, bytes_of<std::uint32_t>({0x0F300201U - 0x11111111U})},
            {"w.scales", "F32", {1, 8}, bytes_of(std::vector(8, -1.0F))}},
           R"({"quantization_config": {"quant_method": "gptq"}})");
  EXPECT_EQ(checkpoint->weight("w", 8, 1).read_all(), (std::vector<float>{1, 0, 2, 0, 0, 3, 15, 0}));
}

TEST_F(QuantizedFile, ThreadsShareTheStripsOfATransposedMatrix) {
  constexpr int kOutputs = 1000;
  constexpr int kInputs = 1280;
  const std::string codes = some_codes(kOutputs * kInputs / 2);
  const auto nibble = [&](int word, int index) { return codes[4 * word + index / 2] >> index % 2 * 4 & 0xF; };
  for (const bool is_awq : {true, false}) {
    const Shape shape = is_awq ? Shape{kInputs, kOutputs / 8} : Shape{kInputs / 8, kOutputs};
    const StoredMatrix matrix =
        open({{"w.qweight", "I32", shape, codes},
              {"w.qzeros", "I32", {1, kOutputs / 8}, std::string(kOutputs / 2, 0)},
              {"w.scales", "F32", {1, kOutputs}, bytes_of(std::vector(kOutputs, 1.0F))}},
             fmt::format(R"({{"quantization_config": {{"quant_method": {}, "group_size": -1}}}})",
                         is_awq ? R"("awq")" : R"("gptq", "format": "gptq_v2")"))
            ->weight("w", kOutputs, kInputs);
    const auto check_rows = [&](int first) {
      EXPECT_TRUE(holds(matrix.slice_rows(first, 250), WeightEncoding::int4_zp128, [&](int row, int col) {
        const int output = first + row;
        return is_awq ? nibble((col * kOutputs + output) / 8, output % 8 / 2 + output % 2 * 4)
                      : nibble(col / 8 * kOutputs + output, col % 8);
      }));
    };
    std::vector<std::jthread> threads;
    for (int first = 0; first < kOutputs; first += 250) threads.emplace_back(check_rows, first);
  }
}

TEST_F(QuantizedFile, AWeightIsNotReadWithoutAPartWhoseShardIsAbsent) {
  file_name = "a.safetensors";
  folder.write("model.safetensors.index.json", R"({"weight_map": {"w.weight": "a.safetensors",
      "w.weight_scale": "a.safetensors", "w.weight_offset": "b.safetensors"}})");
  write({{"w.weight", "I8", {1, 2}, "ab"}, {"w.weight_scale", "F32", {1, 1}, "abcd"}});
  const auto checkpoint = open_safetensors(folder.path(), config_of("{}"), ShardFiles::present);
  EXPECT_TRUE(fails_with([&] { checkpoint->weight("w", 1, 2); }, {"b.safetensors", "w.weight_offset"}));
}

TEST_F(QuantizedFile, IntegersAreReadAsATableButNotAsAWeight) {
  const auto checkpoint = open({{"long", "I64", {2}, bytes_of<std::int64_t>({255, -1})},
                                {"w.weight", "I32", {1, 2}, bytes_of<std::int32_t>({7, 3})},
                                {"short", "I32", {2}, bytes_of<std::int32_t>({7, 3})}});
  EXPECT_EQ(checkpoint->tensor("long", {2}).read_all(), (std::vector<float>{255, -1}));
  EXPECT_EQ(checkpoint->tensor("short", {2}).read_all(), (std::vector<float>{7, 3}));
  EXPECT_TRUE(fails_with([&] { checkpoint->weight("w", 1, 2); }, {"w.weight", "I32"}));
}

TEST_F(QuantizedFile, RefusesABadTensorByName) {
  const Stored float8{"w.weight", "F8_E4M3", {1, 2}, "ab"};
  const Stored int8{"w.weight", "I8", {1, 2}, "ab"};
  const Stored mxfp4{"w.weight", "U8", {1, 1}, "a"};
  const Stored packed_fp4{"w.weight_packed", "U8", {1, 1}, "a"};
  const Stored e4m3_scale{"w.weight_scale", "F8_E4M3", {1, 1}, "a"};
  const auto number = [](const char* name, float value) {
    return Stored{name, "F32", {1, 1}, bytes_of<float>({value})};
  };
  const Stored scale = number("w.weight_scale", 1);
  const std::vector<std::tuple<std::vector<Stored>, std::string_view, std::string_view>> cases = {
      {{float8}, "w.weight_scale_inv", "missing"},
      {{int8}, "w.scale", "missing"},
      {{{"w.weight", "F8_E5M2", {1, 2}, "ab"}, scale}, "w.weight", "F8_E5M2"},
      {{{"w.weight", "F8_E4M3", {1, 2}, "a\xFF"}, scale}, "w.weight in", "NaN"},
      {{{"w.weight", "I8", {1, 3}, "abc"}, scale}, "w.weight in", "[1, 3]"},
      {{float8, {"w.scale", "F8_E8M0", {1, 1}, "\xFF"}}, "w.scale", "NaN"},
      {{float8, number("w.scale", INFINITY)}, "w.scale", "infinite"},
      {{float8, {"w.scale", "F32", {2}, "abcdefgh"}}, "w.scale", "shape [2]"},
      {{float8, {"w.scale", "F8_E4M3", {1, 1}, "a"}}, "w.scale", "F8_E4M3"},
      {{mxfp4, e4m3_scale}, "w.weight_scale_2", "missing"},
      {{mxfp4, {"w.scale", "F8_E4M3", {1, 1}, "\x7F"}, number("w.weight_scale_2", 1)}, "w.scale", "NaN"},
      {{packed_fp4, e4m3_scale}, "w.weight_global_scale", "missing"},
      {{packed_fp4, e4m3_scale, number("w.weight_global_scale", 0)}, "w.weight_global_scale", "zero"},
      {{packed_fp4, float8, scale}, "w.weight_packed", "same weight"},
      {{{"w.weight_packed", "F32", {1, 1}, "abcd"}, scale}, "w.weight_packed", "F32"},
      {{{"w.weight_packed", "I32", {1, 1}, "abcd"}, scale}, "w.weight_zero_point", "missing"},
      {{{"w.qweight", "I32", {1, 1}, "abcd"}}, "w.qweight", "quant_method"},
      {{mxfp4, number("w.scale", 3)}, "w.scale", "powers of two"},
      {{int8, number("w.weight_scale", NAN)}, "w.weight_scale", "NaN"},
      {{int8, scale, number("w.weight_offset", 0.5)}, "w.weight_offset", "not zero"},
      {{int8, scale, {"w.weight_zero_point", "I8", {1, 1}, "\x01"}}, "w.weight_zero_point", "not zero"},
  };
  for (const auto& test : cases) {
    EXPECT_TRUE(
        fails_with([&] { open(get<0>(test))->weight("w", 1, 2).read_all(); }, {get<1>(test), get<2>(test)}));
  }
  folder.write("quant_model_description.json", R"({"w.weight": "W8A8"})");
  EXPECT_TRUE(
      fails_with([&] { open({int8, scale}); }, {"quant_model_description.json", "w.weight as W8A8,"}));
}

TEST(Config, RefusesIntegersThatWouldWrap) {
  for (const char* number : {"4294967424", "-4294967168", "18446744073709551615"}) {
    const Config config = config_of(fmt::format(R"({{"sizes": [128, {}]}})", number));
    EXPECT_TRUE(fails_with([&] { config.integers("sizes"); }, {"sizes", number}));
  }
}

TEST(Config, OverridesMergeIntoSectionsAndReplaceAllElse) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"a": {"b": 1, "c": 2}, "d": 3, "e": {"f": 4}})");
  EXPECT_EQ(Config::read(folder.path(), R"({"a": {"b": null}, "d": {"g": 5}, "e": 6})").json().dump(),
            R"({"a":{"b":null,"c":2},"d":{"g":5},"e":6})");
  EXPECT_TRUE(fails_with([&] { Config::read(folder.path(), "[]"); }, {"--hf-overrides", "object"}));
}

constexpr const char* kFlash = R"({"torch_dtype": "bfloat16", "n_routed_experts": 64, "expert_dtype": "fp4",
                                   "quantization_config": {"quant_method": "fp8"}})";

TEST(DummyCheckpoint, HasThePublishedTypes) {
  const auto checkpoint = make_dummy_checkpoint(config_of(kFlash));
  const std::map<WeightEncoding, std::vector<std::string>> names = {
      {WeightEncoding::bfloat16,
       {"embed.weight", "head.weight", "layers.0.ffn.gate.weight", "layers.0.attn.compressor.wgate.weight",
        "layers.0.attn.indexer.weights_proj.weight", "lm_head.weight", "model.layers.3.mlp.gate.weight"}},
      {WeightEncoding::float32, {"hc_head_fn", "layers.0.hc_attn_fn", "layers.0.attn.compressor.ape"}},
      {WeightEncoding::float8,
       {"layers.0.attn.wo_a.weight", "layers.0.attn.indexer.wq_b.weight",
        "layers.0.ffn.shared_experts.w1.weight", "model.layers.0.mlp.gate_proj.weight"}},
      {WeightEncoding::mxfp4, {"layers.0.ffn.experts.5.w2.weight"}},
  };
  for (const auto& [encoding, list] : names) {
    for (const std::string& name : list)
      EXPECT_EQ(checkpoint->tensor(name, {4, 32}).encoding, encoding) << name;
  }
}

TEST(DummyCheckpoint, HasCodesOfAboutUnitVarianceHoweverTheyAreCut) {
  const char* const int8 = R"({"quantization_config": {"quant_method": "compressed-tensors",
                                                         "config_groups": {"g": {"weights": {}}}}})";
  const char* const nvfp4 = R"({"quantization_config": {"quant_algo": "NVFP4"}})";
  const char* const awq = R"({"quantization_config": {"quant_method": "awq"}})";
  for (const auto& [config, name] : {std::pair{kFlash, "a.wq"},
                                     {kFlash, "a.experts.0.w1"},
                                     {int8, "a.wq"},
                                     {nvfp4, "a.wq"},
                                     {awq, "a.wq"}}) {
    const StoredMatrix matrix = make_dummy_checkpoint(config_of(config))->weight(name, 50, 300);
    const std::vector<float> values = matrix.read_all();
    const double variance = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 50;
    EXPECT_NEAR(std::log2(variance), 0, 1.05) << name;  // the scale is a power of two
    const int first = matrix.encoding == WeightEncoding::int8 ? 3 : 128;
    EXPECT_TRUE(holds(matrix.slice_rows(7, 9).slice_cols(first, 150), matrix.encoding,
                      [&](int row, int col) { return values[(7 + row) * 300 + first + col]; }));
  }
}

TEST(DummyCheckpoint, RoutesEachTokenToDistinctExpertsEvenly) {
  const std::vector<float> table =
      make_dummy_checkpoint(config_of(kFlash))->tensor("layers.0.ffn.gate.tid2eid", {6400, 6}).read_all();
  for (auto row = table.begin(); row != table.end(); row += 6) ASSERT_EQ(std::set(row, row + 6).size(), 6);
  EXPECT_EQ(std::set(table.begin(), table.end()).size(), 64);
  for (int expert = 0; expert < 64; ++expert) EXPECT_NEAR(std::ranges::count(table, expert), 600, 120);
}

}  // namespace
}  // namespace cleave::checkpoint
