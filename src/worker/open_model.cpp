#include "worker/open_model.hpp"

#include "base/log.hpp"
#include "host/fingerprint.hpp"
#include "models/registry.hpp"

namespace cleave::worker {

OpenModel::OpenModel(protocol::Settings& settings) : path_(settings.model.path) {
  const checkpoint::Config config = host::read_pinned_config(settings.model);
  architecture_ = models::read_architecture(config, settings.speculation);
  try {
    if (!settings.resident_slots.empty())
      checkpoint_ = settings.model.open_checkpoint(config, checkpoint::ShardFiles::all);
  } catch (const Error& error) {
    log::warning("an attention rank keeps no experts on its GPU, as that needs every shard: {}",
                 error.what());
    settings.resident_slots.clear();
  }
  if (!checkpoint_) checkpoint_ = settings.model.open_checkpoint(config, checkpoint::ShardFiles::present);
  opened_ = checkpoint_->stamps();
}

std::vector<checkpoint::ShardHashes> OpenModel::hash_reads() const {
  std::vector<checkpoint::ShardHashes> shards = checkpoint_->hash_what_was_read();
  const checkpoint::ShardStamps now = checkpoint_->stamps();
  for (const checkpoint::ShardHashes& shard : shards) {
    // Some rows are read again for hashing, so the hashes hold only if the file is unchanged.
    if (opened_.at(shard.file) != now.at(shard.file))
      throw Error("{} has changed while it was being read",
                  (std::filesystem::path(path_) / shard.file).string());
  }
  return shards;
}

}  // namespace cleave::worker
