#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/safetensors_file.hpp"

namespace cleave::checkpoint {

/// What every format shares: the tensors of some files by their stored names, with their stamps and hashes.
class FileCheckpoint : public Checkpoint {
 public:
  explicit FileCheckpoint(std::shared_ptr<TensorSupply> supply) : supply_(std::move(supply)) {}

  const TensorEntries& tensors() const { return tensors_; }
  std::vector<std::string> stored_names() const override;
  std::uint64_t digest(const std::string& name) const override { return find(name).digest(); }
  ShardStamps stamps() const override;
  std::vector<ShardHashes> hash_what_was_read() const override;
  std::uint64_t hash(const std::string& name, std::int64_t matrix) const override {
    return find(name).hash(matrix);
  }

 protected:
  /// Takes all the tensors of the file `name`. Throws if another file has one of them.
  void add_shard(const std::string& name, TensorEntries shard) const;
  /// Throws if there is none.
  virtual const TensorEntry& find(const std::string& name) const = 0;

 private:
  std::shared_ptr<TensorSupply> supply_;
  // A shard may be added when it is first needed.
  mutable TensorEntries tensors_;
  mutable std::map<const InputFile*, std::string> name_of_file_;
};

}  // namespace cleave::checkpoint
