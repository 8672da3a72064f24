#pragma once

#include <cmath>
#include <numbers>

#include "cuda/simt.cuh"

// What the threads of a warp or a block do together.
namespace cleave::cuda {

constexpr int kLanes = 32;

struct NoSharedMemory {};

CLEAVE_DEVICE int lane_index() { return thread_index() & (kLanes - 1); }
CLEAVE_DEVICE int warp_index() { return thread_index() >> 5; }

template <typename T>
CLEAVE_DEVICE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
CLEAVE_DEVICE T greater(T a, T b) {
  return a < b ? b : a;
}

struct Plus {
  CLEAVE_DEVICE float operator()(float a, float b) const { return a + b; }
};

struct Largest {
  CLEAVE_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// For magnitudes, whose bits are in the order of their values. Unlike Largest, it never drops a NaN.
struct LargestMagnitude {
  CLEAVE_DEVICE float operator()(float a, float b) const {
    return float_of_bits(greater(bits_of_float(a), bits_of_float(b)));
  }
};

/// `bounded` if `x` is finite, and otherwise NaN: for a function of `x` that is not to hide an overflow.
CLEAVE_DEVICE float keep_overflow(float x, float bounded) { return fmaf(x, 0, bounded); }

CLEAVE_DEVICE float fast_exp(float x) { return fast_exp2(x * std::numbers::log2e_v<float>); }

CLEAVE_DEVICE float sigmoid_or_nan(float x) { return keep_overflow(x, 1 / (1 + expf(-x))); }

/// What an RMS norm multiplies by.
CLEAVE_DEVICE float inverse_rms(float squares, int count, float epsilon) {
  const float mean = squares / static_cast<float>(count);
  return keep_overflow(mean, 1 / sqrtf(mean + epsilon));
}

/// A sort key that orders as the values do, and has a place for NaN too.
CLEAVE_DEVICE unsigned rank_of(float value) {
  const unsigned bits = bits_of_float(value + 0);  // which makes the two zeros one
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

/// Sums several values over the warp, with far fewer shuffles than one at a time: at each step a lane keeps
/// half of its values and gives the others away. Each run of `kLanes / count` lanes gets the next sum.
template <int count, int width = kLanes>
CLEAVE_DEVICE float sum_each(const float (&values)[count]) {
  if constexpr (count == 1) {
    return reduce_lanes<width>(values[0], Plus{});
  } else {
    const bool is_upper = (lane_index() & width / 2) != 0;
    float kept[count / 2];
    CLEAVE_UNROLL for (int i = 0; i < count / 2; ++i) kept[i] = is_upper ? values[i] : values[count / 2 + i];
    shuffle_each_xor(kept, width / 2);
    CLEAVE_UNROLL for (int i = 0; i < count / 2; ++i) kept[i] += is_upper ? values[count / 2 + i] : values[i];
    return sum_each<count / 2, width / 2>(kept);
  }
}

/// Shared memory through which all threads of a block get one result.
template <int threads>
struct BlockReduction {
  float of_warp[threads / kLanes];

  template <typename Combine>
  CLEAVE_DEVICE float operator()(float value, Combine combine) {
    value = reduce_lanes(value, combine);
    if (lane_index() == 0) of_warp[warp_index()] = value;
    sync_block();
    value = reduce_lanes<threads / kLanes>(of_warp[lane_index() % (threads / kLanes)], combine);
    sync_block();
    return value;
  }
};

template <typename T>
struct Scan {
  T before, total;
};

/// Sums over the lanes before this one, and over all.
template <typename T>
CLEAVE_DEVICE Scan<T> scan_lanes(T value) {
  Scan<T> scan{0, value};
  CLEAVE_UNROLL for (int mask = 1; mask < kLanes; mask *= 2) {
    const T other = shuffle_xor(scan.total, mask);
    scan = {scan.before + ((lane_index() & mask) != 0 ? other : 0), scan.total + other};
  }
  return scan;
}

/// The same over a block, which may use this shared memory once.
template <int threads>
struct BlockScan {
  std::int64_t of_warp[threads / kLanes];

  CLEAVE_DEVICE Scan<std::int64_t> operator()(std::int64_t value) {
    Scan<std::int64_t> scan = scan_lanes(value);
    if (lane_index() == 0) of_warp[warp_index()] = scan.total;
    sync_block();
    scan.total = 0;
    CLEAVE_UNROLL for (int warp = 0; warp < threads / kLanes; ++warp)
        scan = {scan.before + (warp < warp_index() ? of_warp[warp] : 0), scan.total + of_warp[warp]};
    return scan;
  }
};

}  // namespace cleave::cuda
