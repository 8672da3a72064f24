#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/safetensors_file.hpp"

// A quantised weight is several stored tensors, and each tool has its own names for them.
namespace cleave::checkpoint {

/// Null if the checkpoint has no such tensor.
using FindTensor = std::function<const TensorEntry*(const std::string& name)>;

/// After the name of the codes: the weight's own, `weight_packed` or `qweight`.
enum class Spelling : std::uint8_t { plain, packed, qweight };

/// One of the tensors that may go with codes.
struct WeightPart {
  std::vector<std::string> names;  // that it may have
  const TensorEntry* entry = nullptr;
};

struct WeightParts {
  /// `stored` is the entry of a name from `names_of_codes`.
  WeightParts(const TensorEntry& stored, const FindTensor& find);

  /// Throws if it is missing. `what` is a noun for the error.
  const TensorEntry& require(const WeightPart& part, std::string_view what) const;
  /// The names of the tensors beside the codes that reading the weight accounts for.
  std::vector<std::string> names() const;
  /// NVFP4's scales are themselves quantised, and have a scale for the whole tensor.
  bool has_float8_scales() const { return scales.entry != nullptr && scales.entry->dtype_name == "F8_E4M3"; }

  const TensorEntry& codes;
  Spelling spelling;
  WeightPart scales, zero_points, tensor_scale;
  WeightPart group_index;  // GPTQ's g_idx: the group of each input
  WeightPart shape;        // which the model's config gives too
  WeightPart spare_bias;   // AutoGPTQ saves zeros for a layer that has no bias
};

/// The names under which the weight `name`, or its codes, may be stored.
std::vector<std::string> names_of_codes(const std::string& name);
/// The inverse: the weight's name. Any other tensor keeps its own.
std::string name_of_weight(const std::string& stored);
/// Whether the tensor means nothing without scales.
bool holds_codes(const TensorEntry& entry);
/// Every name that could go with the tensor `stored`, if it held codes.
std::vector<std::string> possible_names_of_parts(const std::string& stored);

}  // namespace cleave::checkpoint
