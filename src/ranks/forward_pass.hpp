#pragma once

#include <optional>

#include "exchange/expert_client.hpp"
#include "models/model.hpp"

namespace cleave {

/// Takes a stage through the layers, and pauses wherever its rows are with the experts.
class ForwardPass {
 public:
  ForwardPass(const Model& model, int layers, const KvCache& cache, ExpertClient& experts, Stage& stage)
      : model_(model), layers_(layers), cache_(cache), experts_(experts), stage_(stage) {
    model.embed(stage);
  }

  bool is_done() const { return layer_ == layers_; }

  /// Returns whether it got anywhere.
  bool advance() {
    if (!transfer_) {
      model_.attend(layer_, stage_, cache_);
      model_.route(layer_, stage_);
      transfer_ = Transfer{layer_, stage_.normed, &stage_.routes, stage_.update};
    }
    const bool sent = experts_.dispatch_send(*transfer_);
    const bool combined = experts_.combine_recv();
    if (!transfer_->is_done()) return sent || combined;
    model_.merge(layer_++, stage_);
    transfer_.reset();
    return true;
  }

 private:
  const Model& model_;
  int layers_;
  const KvCache& cache_;
  ExpertClient& experts_;
  Stage& stage_;
  int layer_ = 0;
  std::optional<Transfer> transfer_;
};

}  // namespace cleave
