#include "control/weight_ledger.hpp"

#include <filesystem>

#include <fmt/core.h>

#include "base/sha256.hpp"

namespace cleave::control {

bool WeightLedger::record(const protocol::Loaded& loaded, const std::string& host) {
  const std::string* origin = &*origins_.insert(fmt::format("{} on {}", loaded.path, host)).first;
  bool has_overruled = false;
  for (const checkpoint::ShardHashes& shard : loaded.weights) {
    for (const checkpoint::MatrixHash& matrix : shard.matrices) {
      Entry& entry =
          entries_.try_emplace({matrix.tensor, matrix.matrix}, Entry{matrix.hash, origin}).first->second;
      if (entry.hash == matrix.hash) continue;
      if (const std::optional<std::uint64_t> verdict = reference_ ? reference_(matrix) : std::nullopt) {
        has_overruled |= entry.hash != *verdict;
        entry = {*verdict, &*origins_.find(kOwnCopy)};
      }
      if (entry.hash != matrix.hash)
        return has_overruled;  // it will be refused, so the rest is of no interest
    }
  }
  return has_overruled;
}

std::string WeightLedger::refusal_of(const protocol::Loaded& loaded, bool has_started) const {
  const auto path_of = [&](const std::string& file) {
    return (std::filesystem::path(loaded.path) / file).string();
  };
  // Until every matrix has a hash, nothing else shows that two ranks have read halves of two models.
  if (!has_started && !loaded.changed_shards.empty()) {
    return fmt::format("{} has changed while the cluster was starting; start this command again",
                       path_of(loaded.changed_shards.front()));
  }
  for (const checkpoint::ShardHashes& shard : loaded.weights) {
    for (const checkpoint::MatrixHash& matrix : shard.matrices) {
      const auto known = entries_.find({matrix.tensor, matrix.matrix});
      const auto place = [&] { return fmt::format("{} in {}", matrix.tensor, path_of(shard.file)); };
      if (known == entries_.end()) return place() + " is not among the weights that the cluster started with";
      if (known->second.hash == matrix.hash) continue;
      return fmt::format(
          "{} differs from what the cluster started with, which came from {}. Make the copies equal; if this "
          "one is right, start the whole cluster again",
          place(), *known->second.origin);
    }
  }
  return "";
}

std::string WeightLedger::digest() const {
  std::string lines;
  for (const auto& [matrix, entry] : entries_)
    lines += fmt::format("{} {} {}\n", matrix.first, matrix.second, entry.hash);
  return sha256(lines);
}

}  // namespace cleave::control
