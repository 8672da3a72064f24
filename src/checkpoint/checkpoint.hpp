#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "checkpoint/config.hpp"
#include "tensor/stored_matrix.hpp"

namespace cleave {

using Shape = std::vector<std::int64_t>;

/// The product of all axes but the last.
inline std::int64_t rows_in(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies{});
}

/// A model's tensors by name. Opening one reads no values.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual bool contains(const std::string& name) const = 0;
  /// The tensor as a matrix whose rows run along its last axis. Throws unless it exists with this shape.
  /// A quantised one comes with its scales, and a table of integers is read as float32.
  virtual StoredMatrix tensor(const std::string& name, const Shape& shape) const = 0;
  /// `<module>.weight`.
  StoredMatrix weight(const std::string& module, std::int64_t outputs, std::int64_t inputs) const {
    return tensor(module + ".weight", {outputs, inputs});
  }

  /// The tensors that are in this host's files, in order.
  virtual std::vector<std::string> stored_names() const { return {}; }
  /// The stored tensors that `tensor` reads with a quantised one: its scales, and any offsets.
  virtual std::vector<std::string> scales_of(const std::string& /*name*/) const { return {}; }
  /// Of a stored tensor's type, its shape and a few of its bytes.
  virtual std::uint64_t digest(const std::string& /*name*/) const { return 0; }
};

/// Which of an index's shards must be there. With `present`, a missing one is an error only when it is
/// needed.
enum class ShardFiles { all, present };

/// `model.safetensors`, or the shards that `model.safetensors.index.json` lists, or the same under
/// ModelSlim's names. Other files are left alone.
std::unique_ptr<Checkpoint> open_safetensors(const std::filesystem::path& folder, const Config& config,
                                             ShardFiles shards = ShardFiles::all);

/// Seeded random tensors of any name and shape, in the types that the config implies.
std::unique_ptr<Checkpoint> make_dummy_checkpoint(const Config& config);

}  // namespace cleave
