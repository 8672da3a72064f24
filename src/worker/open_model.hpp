#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/model.hpp"
#include "protocol/settings.hpp"

namespace cleave::worker {

/// A rank's own copy of the model, open for reading.
class OpenModel {
 public:
  /// If a checkpoint shard is missing, clears the resident slots in `settings`, as those may need any expert.
  explicit OpenModel(protocol::Settings& settings);

  const models::Architecture& architecture() const { return *architecture_; }
  const checkpoint::Checkpoint& checkpoint() const { return *checkpoint_; }
  FileStamp stamp_at_opening(const std::string& shard) const { return opened_.at(shard); }
  /// Hashes what has been read since the last call. Throws if those shards changed after they were opened.
  std::vector<checkpoint::ShardHashes> hash_reads() const;

 private:
  std::string path_;
  std::unique_ptr<const models::Architecture> architecture_;
  std::unique_ptr<checkpoint::Checkpoint> checkpoint_;
  checkpoint::ShardStamps opened_;
};

}  // namespace cleave::worker
