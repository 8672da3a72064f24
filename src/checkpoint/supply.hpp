#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "checkpoint/file_checkpoint.hpp"

// Checkpoints whose weights are not all on this machine yet.
namespace cleave::checkpoint {

/// Supplies the tensors' bytes where the files end after their headers. Safe on any thread.
class TensorSupply {
 public:
  virtual ~TensorSupply() = default;

  /// Fills `out` from this byte of the tensor on.
  virtual void read(const TensorEntry& tensor, std::int64_t first_byte, std::span<std::byte> out) = 0;
  /// See InputFile::prefetch.
  virtual void prefetch(const TensorEntry& /*tensor*/, std::int64_t /*first_byte*/, std::int64_t /*bytes*/) {}
  /// Brings all of a DiskTable to this machine, so that no step waits for the network.
  virtual void keep(const TensorEntry& tensor) = 0;
  /// Whether the tensor is in a whole file on this machine, which could differ from another's.
  virtual bool has_file_of(const TensorEntry& /*tensor*/) { return false; }
  /// A matrix's hash, if that is cheaper to get than the rows that have not been read.
  virtual std::optional<std::uint64_t> hash(const TensorEntry& /*tensor*/, std::int64_t /*matrix*/) {
    return std::nullopt;
  }
};

/// `model` is a folder of safetensors or a GGUF file, and its weight files need only their headers.
std::unique_ptr<Checkpoint> open_supplied(const std::filesystem::path& model, const Config& config,
                                          std::shared_ptr<TensorSupply> supply);

/// Calls `download` with the path of a missing shard when one of its tensors is first asked for. Only one
/// thread may ask for tensors.
std::unique_ptr<Checkpoint> open_safetensors(const std::filesystem::path& folder, const Config& config,
                                             std::function<void(const std::filesystem::path&)> download);

}  // namespace cleave::checkpoint
