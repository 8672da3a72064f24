#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/drafts.hpp"
#include "base/step_kind.hpp"
#include "cache/cache_manager.hpp"
#include "cache/kv_cache.hpp"

namespace cleave::protocol {

/// What one pass of a step runs.
struct StepPlan {
  /// Consecutive tokens of one sequence, of which the last `outputs` go through every layer.
  struct Chunk {
    std::vector<TokenId> tokens;
    int first_position = 0;
    int outputs = 0;
    cache::SequenceBlocks blocks;
    std::int64_t sequence = 0;
    bool has_drafts = false;
    std::vector<TokenId> history;  // the tokens just before it; see ModelShape::ngram_history
  };
  std::vector<std::vector<Chunk>> ubatches;
  Pass pass = Pass::target;
  /// Its chunks are those of the step's last pass, and each goes on from that one's first outputs, if any.
  bool continues = false;
};

/// Takes a sequence's recurrent state back to before the rejected draft token at `position`.
struct Rollback {
  int state_slot = 0;
  int position = 0;
};

/// Copies a piece of a block between every shard's KV cache and the leader's entry of the disk cache.
struct BlockCopy {
  static constexpr int kMaxBytes = 2 << 20;

  cache::Block block;
  std::int64_t offset = 0;  // in each shard's block
  bool is_restore = false;
};

/// Outputs of one micro-batch of a pass that has ended, whose logits the leader wants.
struct LogitRows {
  int ubatch = 0;
  std::vector<int> rows;
};

/// What a replica's ranks run before its leader looks for more urgent work: a whole decode step, some rows of
/// a prefill at one layer, the head, or a BlockCopy. The leader broadcasts it, so that all shards take their
/// turns in one order.
struct Turn {
  StepPlan plan;  // of a pass that begins with this turn; otherwise empty
  StepKind kind = StepKind::decode;
  bool is_brief = false;            // as streams are waiting
  std::vector<Rollback> rollbacks;  // of the last decode step; they come before all else
  std::optional<BlockCopy> copy;    // in place of a step's work, as is the next
  std::optional<LogitRows> logits;
};

std::string encode(const Turn& turn);
/// Throws unless the plan stays within the vocabulary and the cache.
Turn decode_turn(std::string_view message, int vocab_size, const cache::CacheCapacity& cache);

}  // namespace cleave::protocol
