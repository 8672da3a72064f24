#include "cluster/weight_ledger.hpp"

#include <filesystem>

#include <fmt/core.h>

namespace cleave {

bool WeightLedger::record(const protocol::Loaded& loaded) {
  bool has_overruled = false;
  for (const ShardHashes& shard : loaded.weights) {
    for (const MatrixHash& matrix : shard.matrices) {
      std::uint64_t& hash = hashes_.try_emplace({matrix.tensor, matrix.matrix}, matrix.hash).first->second;
      if (hash == matrix.hash) continue;
      const std::uint64_t verdict = arbiter_ ? arbiter_(matrix).value_or(hash) : hash;
      has_overruled |= std::exchange(hash, verdict) != verdict;
      if (verdict != matrix.hash) return has_overruled;  // it will be refused, so the rest is of no interest
    }
  }
  return has_overruled;
}

std::string WeightLedger::objection_to(const protocol::Loaded& loaded, bool has_started) const {
  const auto path_of = [&](const std::string& file) {
    return (std::filesystem::path(loaded.folder) / file).string();
  };
  // Until every matrix has a hash, nothing else shows that two ranks have read halves of two models.
  if (!has_started && !loaded.changed_shards.empty()) {
    return fmt::format("{} has changed while the cluster was starting; start this command again",
                       path_of(loaded.changed_shards.front()));
  }
  for (const ShardHashes& shard : loaded.weights) {
    for (const MatrixHash& matrix : shard.matrices) {
      const auto known = hashes_.find({matrix.tensor, matrix.matrix});
      if (known != hashes_.end() && known->second == matrix.hash) continue;
      return fmt::format(
          "{} in {} differs from the copy that the cluster started with; restore the file, or start the "
          "whole cluster again "
          "to serve another model",
          matrix.tensor, path_of(shard.file));
    }
  }
  return "";
}

}  // namespace cleave
