#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "tensor/sampling.hpp"

namespace cleave::sampling {

constexpr float kImpossible = -std::numeric_limits<float>::infinity();

/// A token and its logit, ordered by likelihood; ties go to the lower id. It also serves as a cut-off.
struct Candidate {
  float logit;
  TokenId id;

  bool is_likelier_than(Candidate other) const {
    return logit != other.logit ? logit > other.logit : id < other.id;
  }
  bool reaches(Candidate floor) const { return logit != floor.logit ? logit > floor.logit : id <= floor.id; }
};

enum class Precision { rough, full };
/// A rough sum is within this factor of the full one, and so is the ratio of two rough sums.
constexpr double kRoughness = 1.07;

/// False if any is infinite or NaN, which no model gives unless it has overflowed.
bool are_finite(std::span<const float> logits);

/// One row of logits in blocks, which are copied only when they change. The last is padded with kImpossible.
class LogitBlocks {
 public:
  static constexpr int kBlock = kSampleBlock;  // also the bits in a word of a token mask

  explicit LogitBlocks(std::span<const float> logits);

  int tokens() const { return static_cast<int>(original_.size()); }
  std::span<const float* const> blocks() const { return blocks_; }
  float operator[](TokenId id) const { return blocks_[id / kBlock][id % kBlock]; }

  float& edit(TokenId id) { return edit_block(id / kBlock)[id % kBlock]; }
  /// The last edit: every token whose bit is not set becomes impossible.
  void keep_only(std::span<const std::uint64_t> mask);

 private:
  float* edit_block(int block);

  std::span<const float> original_;
  std::vector<const float*> blocks_;
  std::unique_ptr<float[]> copies_;  // room for all, touched only where used
};

/// Top-k and softmax sums over one row of logits. It keeps each block's maximum, its peak, so that most
/// blocks can be skipped. A NaN counts as impossible. Results are bitwise identical on every processor.
class LogitRow {
 public:
  struct Odds {
    double of_all;
    double of_some;
  };

  explicit LogitRow(LogitBlocks logits);

  int tokens() const { return logits_.tokens(); }
  Candidate operator[](TokenId id) const { return {logits_[id], id}; }
  std::span<const float> block_peaks() const { return peaks_; }
  Candidate best() const { return best_; }
  /// The top `count`, with the least likely of them last and the others in any order.
  std::vector<Candidate> likeliest(int count) const;
  /// Sums 2 ^ (scale × (logit − best)) over the tokens that reach `floor`, and over those of them that reach
  /// `higher_floor`. The best logit must be finite, the scale at most 1e30, and the exponent at `floor` above
  /// −100.
  template <Precision precision>
  Odds odds(float scale, Candidate floor, Candidate higher_floor) const;

 private:
  LogitBlocks logits_;
  std::vector<float> peaks_;
  Candidate best_{kImpossible, 0};
};

}  // namespace cleave::sampling
