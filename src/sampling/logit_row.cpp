#include "sampling/logit_row.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/elementary.hpp"

namespace cleave::sampling {
namespace {

constexpr int kBlock = LogitBlocks::kBlock;
// A block is summed as a table, column by column, so that the SIMD width does not change the sum.
constexpr int kColumns = 8;
constexpr int kRows = kBlock / kColumns;
using Blocks = std::span<const float* const>;

constexpr std::array<float, kBlock> kImpossibleBlock = [] {
  std::array<float, kBlock> block{};
  block.fill(kImpossible);
  return block;
}();

struct Narrow {
  static constexpr int kLanes = 4;
  using Floats = float __attribute__((vector_size(16)));
  using Bits = std::uint32_t __attribute__((vector_size(16)));
  using Integers = std::int32_t __attribute__((vector_size(16)));
};
struct Wide {
  static constexpr int kLanes = 8;
  using Floats = float __attribute__((vector_size(32)));
  using Bits = std::uint32_t __attribute__((vector_size(32)));
  using Integers = std::int32_t __attribute__((vector_size(32)));
};

struct FindPeaks {
  Blocks blocks;
  float* peaks;

  template <typename Vector>
  [[gnu::always_inline]] void run() const {
    for (std::size_t block = 0; block < blocks.size(); ++block) {
      typename Vector::Floats peak = typename Vector::Floats{} + kImpossible;
#pragma GCC unroll 16
      for (int first = 0; first < kBlock; first += Vector::kLanes) {
        typename Vector::Floats logits;
        std::memcpy(&logits, blocks[block] + first, sizeof logits);
        peak = logits > peak ? logits : peak;
      }
      Narrow::Floats four = __builtin_shufflevector(peak, peak, 0, 1, 2, 3);
      const Narrow::Floats others = __builtin_shufflevector(peak, peak, 4, 5, 6, 7);
      four = others > four ? others : four;
      peaks[block] = std::max(std::max(four[0], four[1]), std::max(four[2], four[3]));
    }
  }
};

struct FindOverflow {
  std::span<const float> logits;  // whole blocks
  bool is_found = false;

  template <typename Vector>
  [[gnu::always_inline]] void run() {
    typename Vector::Bits any{};
    for (std::size_t first = 0; first < logits.size(); first += Vector::kLanes) {
      typename Vector::Floats values;
      std::memcpy(&values, &logits[first], sizeof values);
      any |= reinterpret_cast<typename Vector::Bits>(values * 0);  // a zero of either sign, or NaN
    }
    for (int lane = 0; lane < Vector::kLanes; ++lane) is_found |= any[lane] << 1 != 0;
  }
};

/// What a logit must reach, block by block. In the floor's own block, it leaves out the ties.
struct Threshold {
  explicit Threshold(Candidate floor)
      : tied_blocks(floor.id / kBlock), tied(floor.logit), above(std::nextafter(floor.logit, -kImpossible)) {}
  float of(int block) const { return block < tied_blocks ? tied : above; }

  int tied_blocks;
  float tied;
  float above;
};

template <Precision precision>
struct SumOdds {
  Blocks blocks;
  const float* peaks;
  float best;
  float scale;
  Threshold threshold;
  Threshold higher_threshold;
  std::array<double, kColumns> all{};
  std::array<double, kColumns> some{};

  template <typename Vector>
  [[gnu::always_inline]] void run() {
    for (int block = 0; block < std::ssize(blocks); ++block) {
      if (peaks[block] < threshold.of(block)) continue;
      for (int column = 0; column < kColumns; column += Vector::kLanes) add_columns<Vector>(block, column);
    }
  }

  template <typename Vector>
  [[gnu::always_inline]] void add_columns(int block, int column) {
    using Floats = typename Vector::Floats;
    const float least = threshold.of(block);
    const float higher = higher_threshold.of(block);
    Floats sum{};
    Floats higher_sum{};
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      Floats logits;
      std::memcpy(&logits, &blocks[block][row * kColumns + column], sizeof logits);
      Floats odds = logits - best;
      exponentiate<Vector>(odds);
      sum += logits >= least ? odds : Floats{};
      higher_sum += logits >= higher ? odds : Floats{};
    }
    for (int lane = 0; lane < Vector::kLanes; ++lane) all[column + lane] += sum[lane];
    for (int lane = 0; lane < Vector::kLanes; ++lane) some[column + lane] += higher_sum[lane];
  }

  /// Gives rubbish for logits far below the threshold.
  template <typename Vector>
  [[gnu::always_inline]] void exponentiate(typename Vector::Floats& values) const {
    using Floats = typename Vector::Floats;
    using Bits = typename Vector::Bits;
    if constexpr (precision == Precision::rough) {
      // The bits of a float are nearly its logarithm: this joins the powers of two by straight lines.
      const Floats bits = values * (scale * 0x1p23F) + 127 * 0x1p23F;
      values = reinterpret_cast<Floats>(__builtin_convertvector(bits, typename Vector::Integers));
    } else {
      constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
      const Floats exponent = values * scale;
      const Floats rounded = exponent + kRounder;
      const Floats f = exponent - (rounded - kRounder);
      // 2 ^ f on [−½, ½], to 2e-8.
      const Floats square = f * f;
      const Floats high = (f * 0.0013399848F + 0.009618374F) + square * 0.00015370705F;
      const Floats power =
          (f * 0.6931472F + square * ((f * 0.05550329F + 0.24022648F) + square * high)) + 1.0F;
      values =
          reinterpret_cast<Floats>(reinterpret_cast<Bits>(power) + (reinterpret_cast<Bits>(rounded) << 23));
    }
  }
};

#if defined(__x86_64__)
template <typename Kernel>
[[gnu::target("avx2")]] void run_wide(Kernel& kernel) {
  kernel.template run<Wide>();
}
#endif

template <typename Kernel>
void run_on_vectors(Kernel& kernel) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return run_wide(kernel);
#endif
  kernel.template run<Narrow>();
}

/// Keeps the `count` likeliest, with the least likely of them last.
void keep_likeliest(std::vector<Candidate>& candidates, int count) {
  const auto is_likelier = [](Candidate a, Candidate b) { return a.is_likelier_than(b); };
  if (count < std::ssize(candidates) / 32) {  // a heap rejects most with one comparison
    std::ranges::partial_sort(candidates, candidates.begin() + count, is_likelier);
  } else {
    std::ranges::nth_element(candidates, candidates.begin() + count - 1, is_likelier);
  }
  candidates.resize(count);
}

}  // namespace

bool are_finite(std::span<const float> logits) {
  const std::size_t rest = logits.size() % kBlock;
  FindOverflow kernel{logits.first(logits.size() - rest)};
  run_on_vectors(kernel);
  return !kernel.is_found && std::ranges::all_of(logits.last(rest), [](float x) { return std::isfinite(x); });
}

LogitBlocks::LogitBlocks(std::span<const float> logits)
    : original_(logits), blocks_(ceil_div(logits.size(), kBlock)) {
  copies_ = std::make_unique_for_overwrite<float[]>(blocks_.size() * kBlock);
  for (std::size_t block = 0; block < blocks_.size(); ++block) blocks_[block] = &logits[block * kBlock];
  if (const std::size_t used = logits.size() % kBlock; used > 0) {
    float* last = &copies_[logits.size() - used];
    std::ranges::copy(kImpossibleBlock, last);
    std::ranges::copy(logits.last(used), last);
    blocks_.back() = last;
  }
}

float* LogitBlocks::edit_block(int block) {
  float* copy = &copies_[std::size_t{kBlock} * block];
  if (blocks_[block] != copy) std::memcpy(copy, std::exchange(blocks_[block], copy), kBlock * sizeof(float));
  return copy;
}

void LogitBlocks::keep_only(std::span<const std::uint64_t> mask) {
  for (int block = 0; block < std::ssize(blocks_); ++block) {
    const std::uint64_t kept = block < std::ssize(mask) ? mask[block] : 0;
    if (kept == 0) {
      blocks_[block] = kImpossibleBlock.data();
    } else if (~kept != 0) {
      float* logits = edit_block(block);
      for (std::uint64_t rest = ~kept; rest != 0; rest &= rest - 1)
        logits[std::countr_zero(rest)] = kImpossible;
    }
  }
}

LogitRow::LogitRow(LogitBlocks logits) : logits_(std::move(logits)), peaks_(logits_.blocks().size()) {
  FindPeaks kernel{logits_.blocks(), peaks_.data()};
  run_on_vectors(kernel);
  const auto peak = std::ranges::max_element(peaks_);
  if (*peak == kImpossible) return;
  best_ = {*peak, static_cast<TokenId>(peak - peaks_.begin()) * kBlock};
  while (logits_[best_.id] != *peak) ++best_.id;
}

std::vector<Candidate> LogitRow::likeliest(int count) const {
  count = std::min(count, logits_.tokens());
  if (count == 0) return {};
  // They all lie in as many of the best blocks, and none is below the least of those blocks' peaks.
  std::vector<Candidate> blocks(peaks_.size());
  for (int block = 0; block < std::ssize(blocks); ++block) blocks[block] = {peaks_[block], block * kBlock};
  float least = kImpossible;
  if (count <= std::ssize(blocks)) {
    keep_likeliest(blocks, count);
    least = blocks.back().logit;
  }
  std::vector<Candidate> candidates;
  for (const Candidate block : blocks) {
    const float* logits = logits_.blocks()[block.id / kBlock];
    for (int index = 0, end = std::min(kBlock, logits_.tokens() - block.id); index < end; ++index) {
      const float logit = std::max(kImpossible, logits[index]);  // which drops a NaN
      if (logit >= least) candidates.push_back({logit, block.id + index});
    }
  }
  keep_likeliest(candidates, count);
  return candidates;
}

template <Precision precision>
LogitRow::Odds LogitRow::odds(float scale, Candidate floor, Candidate higher_floor) const {
  SumOdds<precision> kernel{logits_.blocks(), peaks_.data(),          best_.logit, scale,
                            Threshold(floor), Threshold(higher_floor)};
  run_on_vectors(kernel);
  const auto total = [&](const std::array<double, kColumns>& columns, Candidate edge) {
    int ties = 0;
    for (TokenId id = edge.id / kBlock * kBlock; id <= edge.id && id < logits_.tokens(); ++id) {
      ties += logits_[id] == edge.logit ? 1 : 0;
    }
    const double tied = ties > 0 ? ties * math::exp2((edge.logit - best_.logit) * scale) : 0;
    return std::accumulate(columns.begin(), columns.end(), tied);
  };
  return {total(kernel.all, floor), total(kernel.some, higher_floor)};
}

template LogitRow::Odds LogitRow::odds<Precision::rough>(float, Candidate, Candidate) const;
template LogitRow::Odds LogitRow::odds<Precision::full>(float, Candidate, Candidate) const;

}  // namespace cleave::sampling
