#pragma once

#include <optional>
#include <span>
#include <vector>

#include "exchange/expert_client.hpp"
#include "models/model.hpp"

namespace cleave {

/// Takes a step's stages through the layers. While one stage's rows are with the experts, another attends.
class Pipeline {
 public:
  Pipeline(const Model& model, int layers, ModelContext& context, ExpertClient& experts,
           std::span<Stage> stages);

  bool is_done() const;
  /// Moves whatever can move, and returns whether anything could.
  bool advance();

 private:
  struct Cursor {
    Stage* stage = nullptr;
    int layer = 0;
    std::optional<Transfer> transfer;  // from the layer's attention until its merge

    int layers_attended() const { return transfer ? layer + 1 : layer; }
  };

  bool advance_transfers();
  Cursor* next_to_attend();

  const Model& model_;
  int layers_;
  ModelContext& context_;
  ExpertClient& experts_;
  std::vector<Cursor> cursors_;
};

}  // namespace cleave
