#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "models/model.hpp"
#include "protocol/messages.hpp"

namespace cleave::host {
class Mirror;
}

namespace cleave::worker {

/// A rank's own copy of the model, open for reading. If it has a Supply, what is missing comes as it is read.
class OpenModel {
 public:
  /// If a checkpoint shard is missing, clears the resident slots in `settings`, as those may need any expert.
  explicit OpenModel(protocol::Settings& settings);

  const models::Architecture& architecture() const { return *architecture_; }
  const checkpoint::Checkpoint& checkpoint() const { return *checkpoint_; }
  /// Empty for a shard that has been downloaded since.
  FileStamp stamp_at_opening(const std::string& shard) const {
    return opened_.contains(shard) ? opened_.at(shard) : FileStamp{};
  }

  /// If the weights come from the front end, fetches in one run what `load` will read, which is faster than a
  /// piece at a time, and shows its progress.
  void fetch(const std::function<void(const layers::WeightLoader&)>& load, layers::Numerics numerics) const;
  /// The same for all that a rank starts with.
  void fetch(const protocol::Assignment& assignment) const;
  /// Hashes what has been read since the last call. Throws if those shards changed after they were opened.
  std::vector<checkpoint::ShardHashes> hash_reads() const;

 private:
  void open_checkpoint(protocol::Settings& settings);

  protocol::ModelSource source_;
  checkpoint::Config config_;
  std::unique_ptr<const models::Architecture> architecture_;
  std::shared_ptr<host::Mirror> mirror_;
  std::unique_ptr<checkpoint::Checkpoint> checkpoint_;
  checkpoint::ShardStamps opened_;
  mutable std::set<std::string> fingerprinted_;  // the shards from the hub that the front end has vouched for
};

}  // namespace cleave::worker
