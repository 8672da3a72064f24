#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/dtype.hpp"
#include "cuda/kernel_args.hpp"
#include "fibers.hpp"
#include "stand_in.hpp"

// Takes the place of src/cuda/simt.cuh, so that the kernels run on the host.
#define CLEAVE_DEVICE inline
#define CLEAVE_UNROLL
#define CLEAVE_UNROLL_1
#define CLEAVE_UNROLL_4

namespace cleave::cuda {

inline int block_index() { return stand_in::position.block; }
inline int thread_index() { return stand_in::position.thread; }

inline void sync_block() { stand_in::meet_block(); }
inline int own_lane() { return thread_index() % stand_in::kWarpLanes; }
inline void sync_warp() { stand_in::meet_warp(0); }

template <typename Word>
Word shuffle_xor(Word value, int mask) {
  return stand_in::meet_warp(value)[own_lane() ^ mask];
}

template <int count>
void shuffle_each_xor(float (&values)[count], int mask) {
  std::ranges::copy(shuffle_xor(std::to_array(values), mask), values);
}

/// In the GPU's order, but with one meeting.
template <int width = stand_in::kWarpLanes, typename Combine>
float reduce_lanes(float value, Combine combine) {
  float values[width];
  std::ranges::copy(stand_in::meet_warp(value).subspan(own_lane() & -width, width), values);
  for (int half = width / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) values[lane] = combine(values[lane], values[lane + half]);
  }
  return values[0];
}

inline unsigned ballot(bool vote) {
  const auto votes = stand_in::meet_warp(vote ? 1U : 0U);
  unsigned bits = 0;
  for (int lane = 0; lane < stand_in::kWarpLanes; ++lane) bits |= votes[lane] << lane;
  return bits;
}

inline unsigned largest_in_warp(unsigned value) { return std::ranges::max(stand_in::meet_warp(value)); }
inline int increment_atomically(int& count) { return count++; }
inline int leading_zeros(unsigned bits) { return std::countl_zero(bits); }

inline void await_earlier_kernels() { stand_in::own_state().has_awaited = true; }

template <typename T>
T* after_awaiting(T* place, std::size_t alignment) {
  stand_in::require(stand_in::own_state().has_awaited, "that a kernel awaits those before it");
  return stand_in::on_host(place, alignment);
}

template <typename T>
T load(const T* place) {
  return *after_awaiting(place, alignof(T));
}

template <typename T>
void store(T* place, T value) {
  *after_awaiting(place, alignof(T)) = value;
}

template <typename T>
T load_weight(const T* place) {
  return *stand_in::on_host(place, alignof(T));
}

inline void load_weights_once(std::uint32_t (&words)[4], const void* place) {
  std::memcpy(words, stand_in::on_host(place, sizeof words), sizeof words);
}

inline void prefetch(const void* place) { stand_in::on_host(place); }

/// The target is NaN until the wait.
inline void copy_async(void* to, const void* from) {
  stand_in::require(reinterpret_cast<std::uintptr_t>(to) % 16 == 0, "an aligned target for a copy");
  std::memset(to, 0xFF, 16);
  stand_in::own_state().copies.emplace_back(to, after_awaiting(from, 16));
}

inline void await_copies() {
  for (const auto& [to, from] : stand_in::own_state().copies) std::memcpy(to, from, 16);
  stand_in::own_state().copies.clear();
}

inline float float_of_bits(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned bits_of_float(float value) { return std::bit_cast<unsigned>(value); }
// The C library's and the project's own are calls, which would take most of the time.
inline float fmaf(float a, float b, float c) { return static_cast<float>(double{a} * b + c); }
inline float fmaxf(float a, float b) { return a < b || std::isnan(a) ? b : a; }
inline float widen_float16(std::uint16_t bits) {
  static const auto values = [] {
    std::vector<float> all(1 << 16);
    for (int each = 0; each < 1 << 16; ++each) all[each] = from_float16(each);
    return all;
  }();
  return values[bits];
}

inline std::uint16_t narrow_to_float16(float x) { return to_float16(x); }
inline std::uint16_t narrow_to_bfloat16(float x) { return to_bfloat16(x); }

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

template <DType type>
std::uint32_t narrow_pair(float low, float high) {
  const auto narrow = type == DType::float16 ? to_float16 : to_bfloat16;
  return narrow(low) | std::uint32_t{narrow(high)} << 16;
}

template <DType type>
float half_of_pair(std::uint32_t pair, int half) {
  const auto bits = static_cast<std::uint16_t>(pair >> 16 * half);
  return type == DType::float16 ? widen_float16(bits) : float_of_bits(unsigned{bits} << 16);
}

inline std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  // In double, to which nothing here is subnormal and so slow.
  const auto product = [=](int half) {
    return static_cast<float>(double{half_of_pair<DType::bfloat16>(a, half)} *
                              half_of_pair<DType::bfloat16>(b, half));
  };
  return narrow_pair<DType::bfloat16>(product(0), product(1));
}

inline std::uint32_t permute_bytes(std::uint32_t word, std::uint32_t selector) {
  std::uint32_t picked = 0;
  for (int place = 0; place < 4; ++place, selector >>= 4) {
    const auto byte = static_cast<std::uint32_t>(std::uint64_t{word} >> 8 * (selector & 7) & 0xFF);
    picked |= ((selector & 8) == 0 ? byte : (byte >> 7) * 0xFF) << 8 * place;
  }
  return picked;
}

// The layouts of these two are those of the PTX manual.
template <bool is_transposed = false>
void load_matrices(std::uint32_t (&pairs)[4], const void* row) {
  stand_in::require(reinterpret_cast<std::uintptr_t>(row) % 16 == 0, "an aligned row of a matrix");
  const auto rows = stand_in::meet_warp(*static_cast<const std::array<std::uint16_t, 8>*>(row));
  const int line = own_lane() / 4;
  const int first = own_lane() % 4 * 2;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto value = [&](int index) -> std::uint32_t {
      return is_transposed ? rows[8 * matrix + index][line] : rows[8 * matrix + line][index];
    };
    pairs[matrix] = value(first) | value(first + 1) << 16;
  }
}

template <DType type>
void multiply_add(float (&sums)[4], const std::uint32_t (&left)[4], std::uint32_t right_0,
                  std::uint32_t right_1) {
  struct Share {
    float left[2][4], right[4];
  } own{};
  for (int k = 0; k < 4; ++k) {
    for (int row = 0; row < 2; ++row) own.left[row][k] = half_of_pair<type>(left[k / 2 * 2 + row], k % 2);
    own.right[k] = half_of_pair<type>(k < 2 ? right_0 : right_1, k % 2);
  }
  const auto shares = stand_in::meet_warp(own);
  for (int index = 0; index < 4; ++index) {
    const Share* row = &shares[own_lane() / 4 * 4];
    const Share* column = &shares[(own_lane() % 4 * 2 + index % 2) * 4];
    float parts[4] = {};
    for (int lane = 0; lane < 4; ++lane) {
      for (int k = 0; k < 4; ++k) parts[k] += row[lane].left[index / 2][k] * column[lane].right[k];
    }
    sums[index] += (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }
}

inline cudaError_t prepare_kernels(bool& can_overlap) {
  can_overlap = true;
  return cudaSuccess;
}

/// Blocks run one at a time, from a seeded one on. Each finds its shared memory full of NaN.
template <typename Kernel>
cudaError_t start(const Kernel& kernel, int blocks, LaunchSite site) {
  stand_in::enqueue(site.stream, [=] {
    const auto shared = std::make_unique<typename Kernel::Shared>();
    const std::function<void()> body = [&] {
      stand_in::own_state().has_awaited = !StartsEarly<Kernel>;
      kernel(*shared);
      stand_in::require(stand_in::own_state().copies.empty(), "that every copy is awaited");
    };
    const auto first = static_cast<int>(random_bits(2, blocks) >> 40);
    for (int block = blocks; block > 0; --block) {
      std::memset(static_cast<void*>(shared.get()), 0xFF, sizeof *shared);
      stand_in::run_block((first + block) % blocks, Kernel::kThreads, body);
    }
  });
  return blocks > 0 ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace cleave::cuda
