#pragma once

#include <utility>

#include "layers/gated_mlp.hpp"
#include "models/decoder_spec.hpp"
#include "models/model.hpp"

namespace cleave::models {

class DecoderArchitecture final : public Architecture {
 public:
  explicit DecoderArchitecture(DecoderSpec spec) : spec_(std::move(spec)) {}

  std::unique_ptr<const Model> load_model(const layers::WeightLoader& loader) const override;
  Expert load_expert(const layers::WeightLoader& loader, int layer, int expert) const override;

 private:
  ModelShape shape_of_shard(int shards) const override;
  layers::WeightLoader with_spelling(layers::WeightLoader loader) const;
  layers::StoredMlp find_expert(const layers::WeightLoader& loader, int layer, int expert) const;

  DecoderSpec spec_;
};

}  // namespace cleave::models
