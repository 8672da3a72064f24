#include "worker/open_model.hpp"

#include <utility>

#include "base/log.hpp"
#include "host/fingerprint.hpp"
#include "host/weights/hub_shards.hpp"
#include "host/weights/survey.hpp"
#include "models/registry.hpp"

namespace cleave::worker {

OpenModel::OpenModel(protocol::Settings& settings)
    : source_(settings.model),
      config_(host::read_pinned_config(source_)),
      architecture_(models::read_architecture(config_, settings.speculation)) {
  open_checkpoint(settings);
  opened_ = checkpoint_->stamps();
}

void OpenModel::open_checkpoint(protocol::Settings& settings) {
  if (source_.supply && !source_.dummy_weights) {
    if (!std::exchange(settings.resident_slots, {}).empty())
      log::warning(
          "an attention rank keeps no experts on its GPU, as that needs the whole model here; name MODEL");
    if (source_.is_from_hub()) {
      checkpoint_ = host::open_from_hub(source_, source_.supply->hub_name, config_);
    } else {
      mirror_ = std::make_shared<host::Mirror>(*source_.supply);
      checkpoint_ = checkpoint::open_supplied(source_.path, config_, mirror_);
    }
    return;
  }
  try {
    if (!settings.resident_slots.empty())
      checkpoint_ = source_.open_checkpoint(config_, checkpoint::ShardFiles::all);
  } catch (const Error& error) {
    log::warning("an attention rank keeps no experts on its GPU, as that needs every shard: {}",
                 error.what());
    settings.resident_slots.clear();
  }
  if (!checkpoint_) checkpoint_ = source_.open_checkpoint(config_, checkpoint::ShardFiles::present);
}

void OpenModel::fetch(const std::function<void(const layers::WeightLoader&)>& load,
                      layers::Numerics numerics) const {
  if (mirror_) mirror_->fetch(host::survey_pieces(source_, config_, *mirror_, numerics, load));
}

void OpenModel::fetch(const protocol::Assignment& assignment) const {
  const placement::Placement& placement = assignment.placement;
  const bool is_ffn = assignment.role == protocol::Role::ffn;
  const int holder = is_ffn ? assignment.partition : placement.attention_holder();
  const auto load = [&](layers::WeightLoader loader) {
    if (!is_ffn) {
      loader.shard = assignment.settings.shard(assignment.shard);
      architecture_->load_models(loader);
    }
    for (int layer = 0; layer < placement.layers(); ++layer) {
      for (int expert = 0; expert < placement.originals(layer); ++expert) {
        if (placement.holds(holder, layer, expert)) architecture_->load_part_of_expert(loader, layer, expert);
      }
    }
  };
  fetch(load, assignment.settings.numerics);
}

std::vector<checkpoint::ShardHashes> OpenModel::hash_reads() const {
  std::vector<checkpoint::ShardHashes> shards = checkpoint_->hash_what_was_read();
  const checkpoint::ShardStamps now = checkpoint_->stamps();
  bool has_new_shard = false;
  for (const checkpoint::ShardHashes& shard : shards) {
    // Some rows are read again for hashing, so the hashes hold only if the file is unchanged.
    if (opened_.contains(shard.file) && opened_.at(shard.file) != now.at(shard.file))
      throw Error("{} has changed while it was being read",
                  (std::filesystem::path(source_.path) / shard.file).string());
    has_new_shard |= fingerprinted_.insert(shard.file).second;
  }
  // The fingerprint of the host's offer could not cover what has been downloaded since.
  if (has_new_shard && source_.supply && source_.is_from_hub())
    host::WeightClient(*source_.supply, /*is_patient=*/true)
        .ask(host::take_fingerprint(config_, *checkpoint_));
  return shards;
}

}  // namespace cleave::worker
