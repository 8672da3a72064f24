#pragma once

#include <vector>

namespace cleave::models {

struct DecoderSpec;

/// Rows of one layer's cache that a token goes through.
struct KeyScan {
  int tokens_per_row = 1;
  int max_rows = 0;  // 0 is all
  int cols = 0;
  int multiply_adds = 0;  // for a row
};

/// What running a model takes on one attention rank, beyond its matrices. Only estimates use it.
struct AttentionCosts {
  int residual_cols = 0;
  int scratch_cols = 0;  // for a token that is attending
  bool tied_head = false;
  std::vector<KeyScan> scans;  // of all layers
};

AttentionCosts attention_costs(const DecoderSpec& spec, int shards);

}  // namespace cleave::models
