#include "host/model_finder.hpp"

#include "host/fingerprint.hpp"
#include "host/weights/hub_shards.hpp"
#include "host/weights/outline.hpp"
#include "host/weights/weight_client.hpp"

namespace cleave::host {

ModelFinder::Found ModelFinder::find(const protocol::Welcome& welcome, bool needs_every_shard) {
  return names_model() ? find_named(welcome, needs_every_shard) : mirror(welcome.model);
}

ModelFinder::Found ModelFinder::find_named(const protocol::Welcome& welcome, bool needs_every_shard) {
  protocol::ModelSource model = welcome.model;
  const bool is_same = located_ && located_->revision == welcome.revision &&
                       located_->wanted.config_values == model.config_values &&
                       located_->wanted.dummy_weights == model.dummy_weights &&
                       !(needs_every_shard && located_->location.lacks_shards);
  const bool is_located = is_same && !asks_again_;
  hub::ModelLocation location =
      is_located ? located_->location : locate_({welcome.revision, /*need_weights=*/false});
  model.path = location.path;
  const checkpoint::Config config = model.read_config();
  // With another config the offer will be refused, so the weights are not worth downloading.
  if (take_fingerprint(config).config != model.config_values) return {take_fingerprint(config)};

  if (!is_located)
    location = locate_({.revision = welcome.revision,
                        .need_weights = !model.dummy_weights,
                        .defers_shards = !needs_every_shard});
  // The last shard may have come since. That is no other model, and must not look like one to standby ranks.
  if (is_same && located_->location.lacks_shards &&
      hub::path_of_shard(location.name, location.path) ==
          hub::path_of_shard(location.name, located_->location.path))
    location = located_->location;
  asks_again_ = false;
  located_ = {welcome.revision, welcome.model, location};
  model.path = location.path;
  if (!location.lacks_shards) {
    const auto checkpoint = model.open_checkpoint(config, checkpoint::ShardFiles::present);
    pin_files(model, config);
    return {take_fingerprint(config, *checkpoint), model};
  }
  // More shards will come, so there are no stamps to pin. The path has the commit.
  model.shard_stamps.clear();
  model.supply = supply_;
  model.supply->hub_name = location.name;
  return {take_fingerprint(config, *open_from_hub(model, location.name, config)), model};
}

ModelFinder::Found ModelFinder::mirror(protocol::ModelSource model) {
  const protocol::Outline outline =
      WeightClient(supply_, /*is_patient=*/false).ask(protocol::WeightRequest::ForOutline{}).outline;
  model.supply = supply_;
  model.supply->weights_id = weights_id_of(outline);
  model.path = store_.emplace(*model.supply).open(outline);
  const checkpoint::Config config = model.read_config();
  pin_files(model, config);
  return {take_fingerprint(config), model};
}

}  // namespace cleave::host
