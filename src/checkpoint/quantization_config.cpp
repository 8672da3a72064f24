#include "checkpoint/quantization_config.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/file.hpp"

namespace cleave::checkpoint {
namespace {

/// The key's value, which must be one of `known`. The first of them is the default.
std::string_view one_of(const Config& config, const std::string& key,
                        std::initializer_list<std::string_view> known) {
  const auto* found = std::ranges::find(known, config.text(key, std::string(*known.begin())));
  if (found == known.end())
    throw config.error(key, fmt::format("Cleave reads only {}", fmt::join(known, " or ")));
  return *found;
}

QuantizationConfig read_float8(const Config& config, const Config& scheme) {
  one_of(scheme, "fmt", {"e4m3"});
  one_of(scheme, "activation_scheme", {"dynamic"});
  one_of(scheme, "scale_fmt", {"float", "ue8m0"});
  QuantizationConfig result{WeightEncoding::float8, WeightEncoding::float8};
  // transformers copies this key into the section.
  const Config& owner = config.has("expert_dtype") ? config : scheme;
  if (one_of(owner, "expert_dtype", {"fp8", "fp4"}) == "fp4") result.experts = WeightEncoding::mxfp4;
  if (scheme.json().contains("weight_block_size")) {
    const std::vector<int> block = scheme.integers("weight_block_size");
    if (block.size() != 2 || std::ranges::min(block) < 1) {
      throw scheme.error("weight_block_size", "Cleave reads FP8 only in blocks, such as [128, 128]");
    }
    result.block_rows = block[0];
    result.block_cols = block[1];
  }
  return result;
}

void check_int8(const Config& numbers) {
  one_of(numbers, "type", {"int"});
  if (numbers.number("num_bits", 8) != 8)
    throw numbers.error("num_bits", "Cleave reads only 8; use a copy of the model in BF16 or FP8");
  if (!numbers.flag("symmetric", true)) throw numbers.error("symmetric", "Cleave reads only symmetric int8");
}

void check_group(const Config& group) {
  const Config weights = group.section("weights");
  check_int8(weights);
  one_of(weights, "strategy", {"channel"});
  const Config inputs = group.section("input_activations");
  check_int8(inputs);
  if (!inputs.flag("dynamic", true)) throw inputs.error("dynamic", "Cleave scales activations as it runs");
  group.refuse("output_activations");
}

QuantizationConfig read_compressed_tensors(const Config& scheme) {
  const Config groups = scheme.section("config_groups");
  for (const auto& [name, group] : groups.json().items()) check_group(groups.section(name));
  one_of(scheme, "format", {"int-quantized"});
  scheme.refuse("kv_cache_scheme");
  scheme.refuse("transform_config", "{}");
  one_of(scheme.section("sparsity_config"), "format", {"dense"});
  return {WeightEncoding::int8, WeightEncoding::int8};
}

/// NVIDIA's releases keep the `quant_method` of the model that they were made from, or have none.
void check_model_opt_keys(const Config& scheme) {
  for (const char* key : {"moe_quant_algo", "quant_algo"}) {
    const std::string algorithm = scheme.text(key, "NO_QUANT");
    if (algorithm == "NO_QUANT" || algorithm == "FP8_BLOCK_SCALES") continue;
    throw scheme.error(
        key, "Cleave does not read NVIDIA's ModelOpt layouts; name the model that this one was made from");
  }
}

void check_model_slim_labels(const std::filesystem::path& path) {
  const Json description = read_json_object(path);
  for (const auto& [name, label] : description.items()) {
    // Keys with no dot are remarks on the whole model, such as a label that sums up those of its tensors.
    if (!label.is_string() || name.find('.') == std::string::npos) continue;
    if (label != "W8A8_DYNAMIC" && label != "FLOAT") {
      throw Error("{} labels {} as {}, but Cleave reads only W8A8_DYNAMIC or FLOAT", path.string(), name,
                  label.get<std::string>());
    }
  }
}

}  // namespace

QuantizationConfig read_quantization(const Config& config) {
  config.ignore({"expert_dtype"});  // left behind in checkpoints that were converted from FP8
  check_model_opt_keys(config);
  if (!config.has("quantization_config")) return {};
  const Config scheme = config.section("quantization_config");
  check_model_opt_keys(scheme);
  const std::string method = scheme.text("quant_method", "");
  if (method == "fp8") return read_float8(config, scheme);
  if (method == "compressed-tensors") return read_compressed_tensors(scheme);
  throw scheme.error("quant_method", "Cleave reads only fp8 or compressed-tensors");
}

void check_quantization_files(const std::filesystem::path& folder) {
  if (const auto path = folder / "quant_model_description.json"; is_listed(path))
    check_model_slim_labels(path);
  if (const auto path = folder / "hf_quant_config.json"; is_listed(path)) {
    const Config description(read_json_object(path), path.string());
    check_model_opt_keys(description);
    check_model_opt_keys(description.section("quantization"));
  }
}

}  // namespace cleave::checkpoint
