#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/config.hpp"
#include "tensor/weight_encoding.hpp"

// What a checkpoint says of its own quantisation. A stored tensor's encoding follows from its own type and
// shape. The config settles what those leave open, refuses what Cleave cannot run, and types dummy weights.
namespace cleave::checkpoint {

/// The values of a matrix that share a scale. 0 is all those along an axis.
struct ScaleBlock {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
};

/// Which modules are in an encoding. Both lists hold the patterns of a `ModuleSet`.
struct QuantizationRule {
  WeightEncoding encoding;
  std::vector<std::string> ignored;
  std::vector<std::string> targets;  // if there are none, every projection
};

/// How `qweight` and `qzeros` are packed.
enum class QweightFormat : std::uint8_t { none, awq, gptq, gptq_v2 };

struct QuantizationConfig {
  std::vector<QuantizationRule> rules;  // the first that covers a module decides
  ScaleBlock float8_block{128, 128};
  std::set<int> int4_groups;  // the inputs that share a scale; 0 is a whole row
  bool has_symmetric_int4 = false;
  QweightFormat qweight = QweightFormat::none;
};

/// The narrowest encoding that holds such four-bit integers exactly. `scale_type` is a safetensors type.
WeightEncoding int4_encoding(std::int64_t group, bool has_zero_points, std::string_view scale_type);

/// Reads `quantization_config` and `expert_dtype`. Throws for a scheme that Cleave does not run.
QuantizationConfig read_quantization(const Config& config);

/// ModelOpt may describe a checkpoint only in `hf_quant_config.json`. This adds what such a file in `folder`
/// says to the `quantization_config` of `config`. Throws for a scheme that Cleave does not run.
void add_model_opt_file(const std::filesystem::path& folder, Json& config);

/// Throws if ModelSlim's description in `folder` names a scheme that Cleave does not run.
void check_quantization_files(const std::filesystem::path& folder);

}  // namespace cleave::checkpoint
