#include "checkpoint/quantization_config.hpp"

#include <map>

#include <nlohmann/json.hpp>

#include "base/temporary_folder.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/helpers.hpp"
#include "checkpoint/module_set.hpp"

namespace cleave::checkpoint {
namespace {

Config with_scheme(std::string_view fields) {
  return {
      parse_json(fmt::format(R"({{"dtype": "bfloat16", "quantization_config": {{{}}}}})", fields), "a test"),
      "config.json"};
}

std::string with_weights(std::string_view fields, std::string_view group = "") {
  return fmt::format(
      R"("quant_method": "compressed-tensors", "config_groups": {{"g": {{{}"weights": {{{}}}}}}})", group,
      fields);
}

TEST(QuantizationConfig, RefusesOtherSchemesByName) {
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {R"("quant_method": "bitsandbytes")", "bitsandbytes"},
      {R"("bits": 4)", "quant_method is not set"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", "e5m2"},
      {R"("quant_method": "fp8", "expert_dtype": "nvfp4")", "nvfp4"},
      {R"("quant_method": "fp8", "weight_block_size": [128, 0])", "weight_block_size"},
      {R"("quant_method": "awq", "bits": 8)", "bits is 8"},
      {R"("quant_method": "awq", "version": "gemv")", "gemv"},
      {R"("quant_method": "awq", "zero_point": false)", "zero_point"},
      {R"("quant_method": "awq", "group_size": 16)", "group_size is 16"},
      {R"("quant_method": "gptq", "bits": 3)", "bits is 3"},
      {R"("quant_method": "gptq", "checkpoint_format": "marlin")", "marlin"},
      {R"("quant_method": "gptq", "desc_act": true)", "desc_act is true, but that reorders"},
      {R"("quant_method": "gptq", "dynamic": {"+:.*attn": {"bits": 8}})", "attn.bits is 8"},
      {R"("quant_method": "modelopt")", "quant_algo"},
      {R"("quant_algo": "NVFP4_AWQ")", "NVFP4_AWQ"},
      {R"("quant_algo": "NVFP4", "group_size": 32)", "group_size is 32"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a.b": {"quant_algo": "MXFP8"}})",
       "a.b.quant_algo"},
      {R"("quant_method": "compressed-tensors", "transform_config": {"a": 1})", "transform_config"},
      {with_weights(R"("num_bits": 2)"), "g.weights.num_bits is 2"},
      {with_weights(R"("strategy": "group")"), "strategy"},
      {with_weights(R"("type": "float", "strategy": "group")"), "strategy"},
      {with_weights(R"("symmetric": false)"), "symmetric"},
      {with_weights(R"("num_bits": 8)", R"("format": "pack-quantized", )"), "pack-quantized"},
      {with_weights(R"("num_bits": 4)", R"("format": "int-quantized", )"), "int-quantized"},
      {with_weights(R"("num_bits": 4, "actorder": "group")"), "reorders"},
      {with_weights(R"("num_bits": 4, "type": "float", "group_size": 64)"), "group_size is 64"},
  };
  for (const auto& test : cases) {
    EXPECT_TRUE(fails_with([&] { read_quantization(with_scheme(test.first)); },
                           {"quantization_config.", test.second}));
  }
}

TEST(ModuleSet, KnowsEachToolsPatterns) {
  const ModuleSet modules(std::vector<std::string>{"gate", "layers.2.", "language_model.lm_head",
                                                   "model.layers.6*",
                                                   R"(re:model\.language_model\..*\.[qk]_proj)", "re:mlp"});
  for (const char* name : {"model.layers.0.mlp.gate", "model.language_model.layers.2.mlp.up_proj", "lm_head",
                           "language_model.model.layers.61.mlp", "model.layers.0.self_attn.k_proj"})
    EXPECT_TRUE(modules.contains(name)) << name;
  for (const char* name : {"model.layers.0.mlp.gate_proj", "model.layers.20.mlp", "mtp.model.layers.6"})
    EXPECT_FALSE(modules.contains(name)) << name;
  EXPECT_TRUE(
      fails_with([] { ModuleSet(std::vector<std::string>{"re:a["}); }, {"quantization_config", "a["}));
}

void expect_encodings(const Config& config, const std::map<std::string, WeightEncoding>& of_module) {
  const auto checkpoint = make_dummy_checkpoint(config);
  for (const auto& [module, encoding] : of_module)
    EXPECT_EQ(name_of(checkpoint->weight(module, 4, 128).encoding), name_of(encoding)) << module;
}

TEST(DummyCheckpoint, FollowsGptqsExceptions) {
  expect_encodings(with_scheme(R"("quant_method": "gptq", "group_size": 128, "dynamic": {
                       "lm_head": {}, "-:.*attn.*": {}, "+:.*down_proj": {"group_size": 32}})"),
                   {{"lm_head", WeightEncoding::bfloat16},
                    {"model.layers.0.self_attn.q_proj", WeightEncoding::bfloat16},
                    {"model.layers.0.mlp.up_proj", WeightEncoding::int4_zp128},
                    {"model.layers.0.mlp.down_proj", WeightEncoding::int4_zp32}});
}

TEST(DummyCheckpoint, PutsModelOptsFileOverTheFp8ThatItBeganWith) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8"}})");
  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "MIXED_PRECISION",
      "quantized_layers": {"layers.0.ffn.experts": {"quant_algo": "NVFP4"}, "head": {"quant_algo": "NVFP4"}},
      "exclude_modules": ["*.attn.*", "mtp.*"]}})");
  expect_encodings(Config::read(folder.path(), ""), {{"head", WeightEncoding::nvfp4},
                                                     {"layers.0.ffn.experts.3.w1", WeightEncoding::nvfp4},
                                                     {"layers.0.attn.wkv", WeightEncoding::float8},
                                                     {"mtp.0.ffn.experts.3.w1", WeightEncoding::mxfp4}});
}

}  // namespace
}  // namespace cleave::checkpoint
