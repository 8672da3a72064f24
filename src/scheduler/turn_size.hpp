#pragma once

#include <span>
#include <vector>

#include "layers/attention.hpp"
#include "placement/expert_layer.hpp"

namespace cleave::scheduler {

/// How much of a prefill runs between two looks for more urgent steps. It is measured in the cost of a decode
/// step, so that a stream's gap grows by about the same factor on any model and machine.
class TurnSize {
 public:
  /// `scans` are those of one of the `shards`, in all layers.
  TurnSize(std::span<const placement::ExpertLayer> layers, double attention_parameters,
           std::span<const layers::KeyScan> scans, int shards, int block_rows);

  /// In multiply-adds. A turn is brief while streams wait for it.
  double cost(bool is_brief) const;
  /// The rows that attend in a turn, if they lie before `end_position`.
  int rows(int end_position, bool is_brief) const;

 private:
  std::vector<layers::KeyScan> scans_;
  double layers_;
  double parameters_;  // of a shard's attention, in one layer
  int block_rows_;
  double decode_cost_ = 0;
};

}  // namespace cleave::scheduler
