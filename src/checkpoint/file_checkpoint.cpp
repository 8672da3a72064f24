#include "checkpoint/file_checkpoint.hpp"

#include "checkpoint/supply.hpp"

namespace cleave::checkpoint {

std::vector<std::string> FileCheckpoint::stored_names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : tensors_) {
    if (!supply_ || supply_->has_file_of(entry)) names.push_back(name);
  }
  return names;
}

ShardStamps FileCheckpoint::stamps() const {
  ShardStamps stamps;
  for (const auto& [file, name] : name_of_file_) stamps[name] = file->stamp();
  return stamps;
}

std::vector<ShardHashes> FileCheckpoint::hash_what_was_read() const {
  std::map<const InputFile*, std::vector<MatrixHash>> by_file;
  for (const auto& [name, entry] : tensors_) {
    for (const std::int64_t matrix : entry.hasher->touched_matrices())
      by_file[entry.file.get()].push_back({name, matrix, entry.hash(matrix)});
    entry.hasher->forget();
  }
  std::vector<ShardHashes> shards;
  shards.reserve(by_file.size());
  for (auto& [file, matrices] : by_file) shards.push_back({name_of_file_.at(file), std::move(matrices)});
  return shards;
}

void FileCheckpoint::add_shard(const std::string& name, TensorEntries shard) const {
  for (auto& [tensor, entry] : shard) entry.supply = supply_;
  if (!shard.empty()) name_of_file_[shard.begin()->second.file.get()] = name;
  tensors_.merge(shard);
  if (shard.empty()) return;
  const std::string& twin = shard.begin()->first;
  throw Error("{} is in both {} and {}", twin, tensors_.at(twin).file->path().string(), name);
}

}  // namespace cleave::checkpoint
