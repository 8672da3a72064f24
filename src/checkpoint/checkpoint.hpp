#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/config.hpp"
#include "tensor/stored_matrix.hpp"

namespace cleave {

using Shape = std::vector<std::int64_t>;

/// A model's tensors by name. Opening one reads no values.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual bool contains(const std::string& name) const = 0;
  /// The tensor as a matrix whose rows run along its last axis. Throws unless it exists with this shape.
  virtual StoredMatrix tensor(const std::string& name, const Shape& shape) const = 0;
  /// `<module>.weight`, with its scales if it is quantised.
  StoredMatrix weight(const std::string& module, std::int64_t outputs, std::int64_t inputs) const {
    return tensor(module + ".weight", {outputs, inputs});
  }
  /// The type of the bulk of the values.
  virtual DType main_dtype() const = 0;
};

/// `model.safetensors`, or the shards that `model.safetensors.index.json` lists. Other files are left alone.
std::unique_ptr<Checkpoint> open_safetensors(const std::filesystem::path& folder, const Config& config);

/// Seeded random tensors of any name and shape, in the type that the config names.
std::unique_ptr<Checkpoint> make_dummy_checkpoint(const Config& config);

}  // namespace cleave
