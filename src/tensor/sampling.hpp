#pragma once

#include <cstdint>
#include <span>

#include "base/arithmetic.hpp"
#include "base/token.hpp"
#include "tensor/tensor.hpp"

// Rejection sampling, which needs no exponential for each token. A try chooses a block of logits in
// proportion to a power of two that bounds its tokens' odds, then any token of it, and accepts that with
// probability odds / bound. The host and a GPU make the same tries, so a seed gives the same token on both,
// unless the last bits of an exponential decide a try.
namespace cleave::inline tensor {

constexpr int kSampleBlock = 64;
/// The bound of the best token's block. That of the least likely token that can be sampled is still above 1.
constexpr std::int64_t kBestOdds = std::int64_t{1} << 47;

/// The parameters for sampling one token from nothing but its row of logits.
struct SampleParams {
  bool is_greedy = true;
  float scale = 0;   // a token's odds are 2 ^ (scale × logit)
  double depth = 0;  // no logit is sampled that lies further below the best
  std::uint64_t key = 0;

  /// The `index`th random number of this sample, from 0 to below 1.
  constexpr double uniform(std::uint64_t index) const {
    return static_cast<double>(random_bits(key, index) >> 11) * 0x1p-53;
  }
};

struct SampleArgs {
  static constexpr TokenId kOverflow = -1;  // for a row with an infinity or a NaN

  Tensor logits;
  std::span<const SampleParams> samples;  // one for each row
  std::span<TokenId> tokens;
};

}  // namespace cleave::inline tensor
