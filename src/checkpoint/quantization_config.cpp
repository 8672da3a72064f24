#include "checkpoint/quantization_config.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <optional>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/file.hpp"

namespace cleave::checkpoint {
namespace {

using Patterns = std::vector<std::string>;

/// The key's value in any case, which must be one of `known`. The first of them is the default.
std::string_view one_of(const Config& config, const std::string& key,
                        std::initializer_list<std::string_view> known) {
  std::string value = config.text(key, std::string(*known.begin()));
  std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto* found = std::ranges::find(known, value);
  if (found == known.end())
    throw config.error(key, fmt::format("Cleave reads only {}", fmt::join(known, " or ")));
  return *found;
}

/// Each tool has its own name for the list of modules that it leaves alone.
Patterns ignored_modules(const Config& scheme) {
  Patterns all;
  for (const char* key : {"ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert"})
    std::ranges::move(scheme.texts(key), std::back_inserter(all));
  return all;
}

ScaleBlock read_float8_block(const Config& section, const std::string& key) {
  if (!section.has(key)) return QuantizationConfig().float8_block;
  const std::vector<int> block = section.integers(key);
  if (block.size() != 2 || std::ranges::min(block) < 1)
    throw section.error(key, "it must be a block's rows and columns, such as [128, 128]");
  return {block[0], block[1]};
}

/// Notes the section's `group_size`, where -1 is a whole row, and returns the encoding that suits it.
WeightEncoding add_int4(const Config& config, const Config& section, int default_group, bool has_zero_points,
                        QuantizationConfig& result) {
  const bool is_row = section.number("group_size", default_group) == -1;
  const int group = is_row ? 0 : section.size("group_size", default_group);
  if (group % scale_block(WeightEncoding::int4) != 0)
    throw section.error("group_size", "Cleave reads only multiples of 32, or a scale for each channel");
  result.int4_groups.insert(group);
  result.has_symmetric_int4 |= !has_zero_points;
  // Scales are saved in the model's own type.
  const bool is_float32 = config.text("dtype", config.text("torch_dtype", "float32")) == "float32";
  return int4_encoding(group, has_zero_points, is_float32 ? "F32" : "BF16");
}

void check_four_bits(const Config& section) {
  if (section.number("bits", 4) != 4) throw section.error("bits", "Cleave reads only 4");
}

void read_float8(const Config& config, const Config& scheme, QuantizationConfig& result) {
  one_of(scheme, "fmt", {"e4m3"});
  one_of(scheme, "activation_scheme", {"dynamic", "static"});
  one_of(scheme, "scale_fmt", {"float", "ue8m0"});
  result.float8_block = read_float8_block(scheme, "weight_block_size");
  // Beside ModelOpt's keys, `ignore` lists what ModelOpt left as it was, and so in FP8.
  const Patterns ignored =
      scheme.has("quant_algo") ? scheme.texts("modules_to_not_convert") : ignored_modules(scheme);
  // transformers copies this key into the section.
  const Config& owner = config.has("expert_dtype") ? config : scheme;
  if (one_of(owner, "expert_dtype", {"fp8", "fp4"}) == "fp4")
    result.rules.push_back({WeightEncoding::mxfp4, ignored, {"experts"}});
  result.rules.push_back({WeightEncoding::float8, ignored});
}

void read_awq(const Config& config, const Config& scheme, QuantizationConfig& result) {
  check_four_bits(scheme);
  for (const char* key : {"version", "format", "checkpoint_format"}) one_of(scheme, key, {"gemm"});
  if (!scheme.flag("zero_point", true)) throw scheme.error("zero_point", "Cleave reads AWQ only with them");
  result.qweight = QweightFormat::awq;
  result.rules.push_back({add_int4(config, scheme, 128, true, result), ignored_modules(scheme)});
}

constexpr const char* kReordersInputs =
    "that reorders a matrix's inputs among its groups, and Cleave reads only groups of consecutive inputs";

void read_gptq(const Config& config, const Config& scheme, QuantizationConfig& result) {
  check_four_bits(scheme);
  scheme.refuse("is_marlin_format", "false");
  one_of(scheme, "pack_dtype", {"int32"});
  const std::string key = scheme.has("checkpoint_format") ? "checkpoint_format" : "format";
  result.qweight =
      one_of(scheme, key, {"gptq", "gptq_v2"}) == "gptq" ? QweightFormat::gptq : QweightFormat::gptq_v2;
  if (scheme.flag("desc_act", false) && !scheme.flag("static_groups", false) &&
      scheme.number("group_size", 128) != -1) {
    throw scheme.error("desc_act", kReordersInputs);
  }

  // GPTQModel's exceptions, by regular expression: "-:" leaves modules out, and the others change settings.
  Patterns ignored = ignored_modules(scheme);
  const Config dynamic = scheme.section("dynamic");
  for (const auto& [pattern, value] : dynamic.json().items()) {
    const bool is_signed = pattern.starts_with("-:") || pattern.starts_with("+:");
    const std::string modules = "re:" + pattern.substr(is_signed ? 2 : 0);
    if (pattern.starts_with("-:")) {
      ignored.push_back(modules);
      continue;
    }
    const Config settings = dynamic.section(pattern);
    check_four_bits(settings);
    if (settings.has("group_size"))
      result.rules.push_back({add_int4(config, settings, 128, true, result), ignored, {modules}});
  }
  const WeightEncoding encoding = add_int4(config, scheme, 128, true, result);
  if (scheme.flag("lm_head", false)) result.rules.push_back({encoding, ignored, {"lm_head"}});
  result.rules.push_back({encoding, ignored});
}

/// The encoding of one of compressed-tensors' `config_groups`. `owner` is the section that has its `format`.
WeightEncoding read_weights(const Config& config, const Config& weights, const Config& owner,
                            QuantizationConfig& result) {
  const bool is_float = one_of(weights, "type", {"int", "float"}) == "float";
  const double bits = weights.number("num_bits", 8);
  if (bits != 4 && bits != 8) throw weights.error("num_bits", "Cleave reads only 4 or 8");
  const bool is_symmetric = weights.flag("symmetric", true);
  if (bits == 4 && !is_float) {
    one_of(owner, "format", {"pack-quantized"});
    one_of(weights, "strategy", {"group", "channel"});
    if (const Json order = weights.json().value("actorder", Json());
        order == "group" || order == "dynamic" || order == true) {
      throw weights.error("actorder", kReordersInputs);
    }
    return add_int4(config, weights, -1, !is_symmetric, result);
  }
  if (!is_symmetric) throw weights.error("symmetric", "Cleave reads zero points only for four-bit integers");
  if (bits == 4) {
    one_of(owner, "format", {"nvfp4-pack-quantized", "mxfp4-pack-quantized"});
    const double group = weights.number("group_size", 0);
    if (group != 16 && group != 32) throw weights.error("group_size", "NVFP4 has 16, and MXFP4 has 32");
    return group == 16 ? WeightEncoding::nvfp4 : WeightEncoding::mxfp4;
  }
  one_of(owner, "format", {is_float ? "float-quantized" : "int-quantized", "naive-quantized"});
  if (!is_float) {
    one_of(weights, "strategy", {"channel", "tensor"});
    return WeightEncoding::int8;
  }
  if (one_of(weights, "strategy", {"tensor", "channel", "block"}) == "block")
    result.float8_block = read_float8_block(weights, "block_structure");
  return WeightEncoding::float8;
}

void read_compressed_tensors(const Config& config, const Config& scheme, QuantizationConfig& result) {
  scheme.refuse("transform_config", "{}");
  one_of(scheme.section("sparsity_config"), "format", {"dense"});
  const Config groups = scheme.section("config_groups");
  std::vector<QuantizationRule> by_class;  // which yield to those that name modules
  for (const auto& [name, value] : groups.json().items()) {
    const Config group = groups.section(name);
    if (!group.has("weights")) continue;
    const Config& owner = group.has("format") ? group : scheme;
    QuantizationRule rule{read_weights(config, group.section("weights"), owner, result),
                          ignored_modules(scheme), group.texts("targets")};
    if (std::ranges::count(rule.targets, "Linear") > 0) rule.targets.clear();
    std::vector<QuantizationRule>& rules = rule.targets.empty() ? by_class : result.rules;
    rules.push_back(std::move(rule));
  }
  std::ranges::move(by_class, std::back_inserter(result.rules));
}

struct ModelOptAlgorithm {
  std::string_view name;
  std::optional<WeightEncoding> encoding;
};

constexpr auto kModelOptAlgorithms = std::to_array<ModelOptAlgorithm>({
    {"NVFP4", WeightEncoding::nvfp4},
    {"W4A16_NVFP4", WeightEncoding::nvfp4},
    {"FP8", WeightEncoding::float8},
    {"FP8_PER_CHANNEL_PER_TOKEN", WeightEncoding::float8},
    {"FP8_PB_WO", WeightEncoding::float8},
    {"FP8_BLOCK_SCALES", WeightEncoding::float8},
    {"MIXED_PRECISION"},
    {"NO_QUANT"},
});

std::optional<WeightEncoding> read_algorithm(const Config& section, const std::string& key) {
  const auto* found =
      std::ranges::find(kModelOptAlgorithms, section.text(key, "NO_QUANT"), &ModelOptAlgorithm::name);
  if (found == kModelOptAlgorithms.end())
    throw section.error(key, "of NVIDIA's ModelOpt layouts, Cleave reads only NVFP4 and FP8");
  if (found->encoding == WeightEncoding::nvfp4 && section.number("group_size", 16) != 16)
    throw section.error("group_size", "NVFP4 has 16");
  return found->encoding;
}

/// NVIDIA's releases have these keys beside the `quant_method` of the model that they were made from, if any.
void read_model_opt(const Config& scheme, QuantizationConfig& result) {
  const Config layers = scheme.section("quantized_layers");
  std::map<WeightEncoding, Patterns> targets;
  for (const auto& [module, value] : layers.json().items()) {
    if (const auto encoding = read_algorithm(layers.section(module), "quant_algo"))
      targets[*encoding].push_back(module);
  }
  if (const auto encoding = read_algorithm(scheme, "moe_quant_algo"); encoding && targets.empty())
    targets[*encoding] = {"experts"};
  for (auto& [encoding, modules] : targets)
    result.rules.push_back({encoding, ignored_modules(scheme), std::move(modules)});
  if (const auto encoding = read_algorithm(scheme, "quant_algo"))
    result.rules.push_back({*encoding, ignored_modules(scheme)});
}

struct QuantMethod {
  std::string_view name;
  void (*read)(const Config& config, const Config& scheme, QuantizationConfig& result);
};

constexpr auto kQuantMethods = std::to_array<QuantMethod>({
    {"fp8", read_float8},
    {"fbgemm_fp8", read_float8},
    {"compressed-tensors", read_compressed_tensors},
    {"awq", read_awq},
    {"gptq", read_gptq},
});

}  // namespace

WeightEncoding int4_encoding(std::int64_t group, bool has_zero_points, std::string_view scale_type) {
  if (group % scale_block(WeightEncoding::int4_zp128) == 0) return WeightEncoding::int4_zp128;
  if (has_zero_points || scale_type == "F32") return WeightEncoding::int4_zp32;
  return scale_type == "BF16" ? WeightEncoding::int4 : WeightEncoding::q4_0;
}

QuantizationConfig read_quantization(const Config& config) {
  config.ignore({"expert_dtype"});  // left behind in checkpoints that were converted from FP8
  QuantizationConfig result;
  if (config.has("quant_algo") || config.has("moe_quant_algo")) read_model_opt(config, result);
  if (!config.has("quantization_config")) return result;
  const Config scheme = config.section("quantization_config");
  read_model_opt(scheme, result);
  const std::string name = scheme.text("quant_method", "modelopt");
  if (name.starts_with("modelopt") && scheme.has("quant_algo")) return result;
  const auto* method = std::ranges::find(kQuantMethods, name, &QuantMethod::name);
  if (method == kQuantMethods.end()) {
    throw scheme.error("quant_method",
                       "Cleave reads only fp8, fbgemm_fp8, compressed-tensors, awq, gptq, or modelopt with "
                       "a quant_algo");
  }
  method->read(config, scheme, result);
  return result;
}

void add_model_opt_file(const std::filesystem::path& folder, Json& config) {
  const std::filesystem::path path = folder / "hf_quant_config.json";
  if (!is_listed(path)) return;
  const Config file(read_json_object(path), path.string());
  const Config scheme = file.has("quantization") ? file.section("quantization") : file;
  QuantizationConfig described;
  read_model_opt(scheme, described);
  if (described.rules.empty()) return;  // only the KV cache is quantised
  Json& section = config["quantization_config"];
  if (section.is_null() || (section.is_object() && !section.contains("quant_algo")))
    section.update(scheme.json());
}

void check_quantization_files(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "quant_model_description.json";
  if (!is_listed(path)) return;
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

}  // namespace cleave::checkpoint
