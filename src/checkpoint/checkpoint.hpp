#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "checkpoint/config.hpp"
#include "tensor/stored_matrix.hpp"

namespace cleave::checkpoint {

using Shape = std::vector<std::int64_t>;

/// The product of all axes but the last.
inline std::int64_t rows_in(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies{});
}

/// The hash of one matrix of a stored tensor. A stack of experts has many matrices.
struct MatrixHash {
  std::string tensor;
  std::int64_t matrix = 0;
  std::uint64_t hash = 0;
};

/// The hashes of what has been read of one checkpoint shard, which is a file.
struct ShardHashes {
  std::string file;  // within the model's folder, or absolute
  std::vector<MatrixHash> matrices;
};

/// By file, named as above.
using ShardStamps = std::map<std::string, FileStamp>;

/// A matrix that stays in its file, and is read a row at a time for as long as the model runs.
struct DiskTable {
  std::function<void(std::int64_t row, std::span<float> out)> read;  // safe on any thread
  std::function<void(std::int64_t row)> prefetch = [](std::int64_t /*row*/) {};
  bool needs_scale = false;  // it holds FP8 codes
};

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
  /// As `tensor`, but nothing that is read through it is hashed.
  virtual DiskTable disk_table(const std::string& name, std::int64_t rows, std::int64_t cols) const {
    return {[read = tensor(name, {rows, cols}).read, cols](std::int64_t row, std::span<float> out) {
      read(row * cols, out);
    }};
  }
  /// A list of 64-bit integers, exactly. A checkpoint of dummy weights has none.
  virtual std::optional<std::vector<std::int64_t>> integers(const std::string& /*name*/,
                                                            int /*count*/) const {
    return std::nullopt;
  }

  /// The tensors that are in this host's files, in order.
  virtual std::vector<std::string> stored_names() const { return {}; }
  /// The name under which `tensor` reads a stored one, if the format renames them.
  virtual std::string name_in_model(const std::string& stored) const { return stored; }
  /// The stored tensors that `tensor` reads with a quantised one: its scales, and any offsets.
  virtual std::vector<std::string> scales_of(const std::string& /*name*/) const { return {}; }
  /// A cheap fingerprint of a stored tensor: its type, its shape and a few of its bytes.
  virtual std::uint64_t digest(const std::string& /*name*/) const { return 0; }
  /// The current stamps of the open shards, which show whether a file has changed.
  virtual ShardStamps stamps() const { return {}; }
  /// Hashes each matrix of which anything has been read since the last call. No other thread may be reading.
  virtual std::vector<ShardHashes> hash_what_was_read() const { return {}; }
  /// Reads and hashes one matrix, for comparison with those.
  virtual std::uint64_t hash(const std::string& /*name*/, std::int64_t /*matrix*/) const { return 0; }
};

/// Which of an index's shards must exist. With `present`, a missing one is an error only once it is needed.
enum class ShardFiles { all, present };

/// `model.safetensors`, or the shards that `model.safetensors.index.json` lists, or the same under
/// ModelSlim's names. Other files are left alone.
std::unique_ptr<Checkpoint> open_safetensors(const std::filesystem::path& folder, const Config& config,
                                             ShardFiles shards = ShardFiles::all);

/// The stamps of the shards that are in the folder. It reads no header.
ShardStamps stamp_shards(const std::filesystem::path& folder);

/// A GGUF file or split set, under the names and in the order of the checkpoint that it was converted from.
/// `config` is what `Config::read` makes of it.
std::unique_ptr<Checkpoint> open_gguf(const std::filesystem::path& file, const Config& config);
/// The same tensors in the same types, with seeded random values. It needs only the headers.
std::unique_ptr<Checkpoint> make_dummy_gguf(const std::filesystem::path& file, const Config& config);
/// The stamps of all the parts of its set. It reads no header.
ShardStamps stamp_gguf(const std::filesystem::path& file);

/// Seeded random tensors of any name and shape, in the types that the config implies.
std::unique_ptr<Checkpoint> make_dummy_checkpoint(const Config& config);

}  // namespace cleave::checkpoint
