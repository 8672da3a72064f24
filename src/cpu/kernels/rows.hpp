#pragma once

#include "cpu/kernels/formats.hpp"

// Kernels along one row.
namespace cleave::cpu::CLEAVE_ISA {

template <typename Format>
inline Floats load_widened(const std::byte* values, int first, int lanes) {
  return Format::widen(load_lanes<typename Format::Plain>(values + first * kElementBytes<Format>, lanes));
}

template <typename Format>
void widen_row(const std::byte* values, int count, float* out) {
  for_each_vector(count, [&](int first, int lanes) {
    store_lanes(out + first, lanes, load_widened<Format>(values, first, lanes));
  });
}

template <typename Format>
void narrow_row(const float* values, int count, std::byte* out) {
  for_each_vector(count, [&](int first, int lanes) {
    const auto narrowed = Format::narrow(load_lanes<Floats>(values + first, lanes));
    store_lanes(out + first * kElementBytes<Format>, lanes, narrowed);
  });
}

template <typename Format>
void add_scaled_row(const std::byte* values, int count, float scale, float* sum) {
  for_each_vector(count, [&](int first, int lanes) {
    const Floats term = load_widened<Format>(values, first, lanes) * scale;
    store_lanes(sum + first, lanes, load_lanes<Floats>(sum + first, lanes) + term);
  });
}

template <typename Format>
void weighted_sum(const std::byte* const* rows, const float* weights, int terms, int count, float* out) {
  // Several vectors at a time, as each sum must wait for its last addition.
  constexpr int kVectors = 4;
  int done = 0;
  for (; done + kVectors * kLanes <= count; done += kVectors * kLanes) {
    Floats sums[kVectors] = {};
    for (int term = 0; term < terms; ++term) {
      CLEAVE_UNROLLED for (int v = 0, first = done; v < kVectors; ++v, first += kLanes) {
        sums[v] += load_widened<Format>(rows[term], first, kLanes) * weights[term];
      }
    }
    CLEAVE_UNROLLED for (int v = 0, first = done; v < kVectors; ++v, first += kLanes)
        store(out + first, sums[v]);
  }
  for_each_vector(count - done, [&](int first, int lanes) {
    Floats sum{};
    for (int term = 0; term < terms; ++term)
      sum += load_widened<Format>(rows[term], done + first, lanes) * weights[term];
    store_lanes(out + done + first, lanes, sum);
  });
}

/// NaN if any value is.
inline float largest_magnitude(const float* values, int count) {
  Floats largest{};
  for_each_vector(count, [&](int first, int lanes) {
    largest = greater_magnitude(magnitude(load_lanes<Floats>(values + first, lanes)), largest);
  });
  return fold_lanes(largest, greater_magnitude);
}

/// The factor that maps `largest` to 127, or 0 if `largest` is too small for that.
inline float int8_multiplier(float largest) { return largest > 0x1p-100F ? Int8::kLargest / largest : 0; }

/// Quantises so that `largest` becomes 127. Returns the scale, which is NaN unless `largest` is finite.
inline float quantize_up_to(float largest, const float* x, int count, std::int8_t* out) {
  const float multiplier = int8_multiplier(largest);
  const auto rounded = [&](int first, int lanes) {
    return round_to_ints(load_lanes<Floats>(x + first, lanes) * multiplier);
  };
  int done = 0;
#ifdef CLEAVE_HAS_BYTE_PACKING
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    Ints parts[4];
    CLEAVE_UNROLLED for (int v = 0; v < 4; ++v) parts[v] = rounded(done + v * kLanes, kLanes);
    store(out + done, pack_bytes(parts));
  }
#endif
  for_each_vector(count - done, [&](int first, int lanes) {
    store_lanes(out + done + first, lanes, Int8::low_bytes(rounded(done + first, lanes)));
  });
  return multiplier > 0 ? 1 / multiplier : largest * 0;
}

inline float quantize_row(const float* x, int count, std::int8_t* out) {
  return quantize_up_to(largest_magnitude(x, count), x, count, out);
}

inline void dequantize_row(const std::int8_t* x, float scale, int count, float* out) {
  for_each_vector(count, [&](int first, int lanes) {
    store_lanes(out + first, lanes, to_floats(Int8::to_ints(load_lanes<Bytes>(x + first, lanes))) * scale);
  });
}

inline void rms_norm(const float* x, const float* norm_weight, int count, float epsilon, float* out) {
  Floats squares{};
  for_each_vector(count, [&](int first, int lanes) {
    const auto values = load_lanes<Floats>(x + first, lanes);
    squares = multiply_add(values, values, squares);
  });
  const float mean_square = sum_of_lanes(squares) / static_cast<float>(count);
  // NaN if the squares have overflowed, where a scale of zero would pass for a result.
  const float scale = 1 / __builtin_sqrtf(mean_square + epsilon) + mean_square * 0;
  for_each_vector(count, [&](int first, int lanes) {
    const Floats normal = load_lanes<Floats>(x + first, lanes) * scale;
    store_lanes(out + first, lanes, normal * load_lanes<Floats>(norm_weight + first, lanes));
  });
}

inline void rope(float* head, const float* angles, int head_dim) {
  const int half = head_dim / 2;
  for_each_vector(half, [&](int first, int lanes) {
    const auto x = load_lanes<Floats>(head + first, lanes);
    const auto y = load_lanes<Floats>(head + half + first, lanes);
    const auto cosine = load_lanes<Floats>(angles + first, lanes);
    const auto sine = load_lanes<Floats>(angles + half + first, lanes);
    store_lanes(head + first, lanes, x * cosine - y * sine);
    store_lanes(head + half + first, lanes, y * cosine + x * sine);
  });
}

inline void swiglu(float* gate, const float* up, int count, float limit) {
  for_each_vector(count, [&](int first, int lanes) {
    const auto gates = load_lanes<Floats>(gate + first, lanes);
    const auto ups = load_lanes<Floats>(up + first, lanes);
    const Floats x = keep_overflow(gates, lesser(splat(limit), gates));
    const Floats y = keep_overflow(ups, greater(splat(-limit), lesser(splat(limit), ups)));
    store_lanes(gate + first, lanes, x / (exponential(-x) + 1) * y);
  });
}

}  // namespace cleave::cpu::CLEAVE_ISA
