#pragma once

#include "cuda/kernels/values.cuh"

// Sampling, as tensor/sampling.hpp describes it.
namespace cleave::cuda {

/// A block with anything that is not finite gets an infinite peak.
struct FindPeaksKernel : SampleTokens {
  static constexpr int kThreads = QuadOfMatrix::kThreads;
  using Shared = NoSharedMemory;
  int blocks() const { return QuadOfMatrix::blocks(logits); }

  CLEAVE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto [row, col] = QuadOfMatrix(logits.cols);
    const Quad values = load_quad(floats_of(logits, row), col, logits.cols);
    float peak = -INFINITY;
    CLEAVE_UNROLL for (int i = 0; i < kQuad; ++i) {
      if (col + i < logits.cols) peak = fmaxf(peak, fabsf(values.at[i]) < INFINITY ? values.at[i] : INFINITY);
    }
    peak = reduce_lanes<kSampleBlock / kQuad>(peak, Largest{});
    if (col % kSampleBlock == 0 && col < logits.cols) store(floats_of(peaks, row) + col / kSampleBlock, peak);
  }
};

/// A block of threads for each row. Each thread looks after a range of peaks.
struct SampleTokensKernel : SampleTokens {
  static constexpr int kThreads = 256;
  int blocks() const { return logits.rows; }

  struct Shared {
    BlockReduction<kThreads> reduce;
    BlockScan<kThreads> scan;
    std::int64_t bounds_before[kThreads];
    int outcomes[kThreads];  // a token, or minus the random numbers that a failed try has used
  };

  CLEAVE_DEVICE int range_size() const { return ceil_div(peaks.cols, kThreads); }
  CLEAVE_DEVICE float peak(int block) const {
    return block < peaks.cols ? load(floats_of(peaks, block_index()) + block) : -INFINITY;
  }
  CLEAVE_DEVICE float logit(int token) const {
    return token < logits.cols ? load(floats_of(logits, block_index()) + token) : -INFINITY;
  }

  CLEAVE_DEVICE int first_with(float best, Shared& shared) const {
    const auto least = [&](int index) {
      return -static_cast<int>(shared.reduce(-static_cast<float>(index), Largest{}));
    };
    int block = peaks.cols;
    for (int i = range_size() - 1; i >= 0; --i)
      block = peak(thread_index() * range_size() + i) == best ? thread_index() * range_size() + i : block;
    const int token = least(block) * kSampleBlock + thread_index();
    return least(logit(token) == best ? token : logits.cols);
  }

  /// A try uses two or three random numbers, so each thread makes the one that would start at its own number.
  /// Then all follow the chain of those that the host would have made.
  CLEAVE_DEVICE int rejection_sample(float best, const SampleParams& sample, Shared& shared) const {
    const auto reaches = [&](float value) { return value > -INFINITY && value >= best - sample.depth; };
    const auto exponent = [&](float value) { return (value - best) * sample.scale; };
    const auto bound = [&](int block) {
      return reaches(peak(block)) ? kBestOdds >> -static_cast<int>(exponent(peak(block))) : 0;
    };
    std::int64_t own = 0;
    for (int i = 0; i < range_size(); ++i) own += bound(thread_index() * range_size() + i);
    const auto [before, total] = shared.scan(own);
    shared.bounds_before[thread_index()] = before;

    for (std::uint64_t used = 0;;) {
      sync_block();
      const std::uint64_t first = used + thread_index();
      std::int64_t point =
          lesser(static_cast<std::int64_t>(sample.uniform(first) * static_cast<double>(total)), total - 1);
      int range = 0;
      for (int step = kThreads / 2; step > 0; step /= 2)
        range += shared.bounds_before[range + step] <= point ? step : 0;
      int block = range * range_size();
      for (point -= shared.bounds_before[range]; point >= bound(block); ++block) point -= bound(block);
      const int token = block * kSampleBlock + static_cast<int>(sample.uniform(first + 1) * kSampleBlock);
      const bool is_accepted =
          sample.uniform(first + 2) < exp2f(exponent(logit(token)) - truncf(exponent(peak(block))));
      shared.outcomes[thread_index()] = !reaches(logit(token)) ? -2 : is_accepted ? token : -3;
      sync_block();
      int next = 0;
      for (; next < kThreads; next -= shared.outcomes[next]) {
        if (shared.outcomes[next] >= 0) return shared.outcomes[next];
      }
      used += next;
    }
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    const SampleParams sample = load(samples + block_index());
    float best = -INFINITY;
    CLEAVE_UNROLL_4 for (int i = 0; i < range_size(); ++i) best =
        fmaxf(best, peak(thread_index() * range_size() + i));
    best = shared.reduce(best, Largest{});
    int token = SampleArgs::kOverflow;
    if (best < INFINITY)
      token = sample.is_greedy ? first_with(best, shared) : rejection_sample(best, sample, shared);
    if (thread_index() == 0) store(tokens + block_index(), token);
  }
};

}  // namespace cleave::cuda
