#include "sampling/sampler.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/elementary.hpp"
#include "base/error.hpp"
#include "sampling/logit_row.hpp"

namespace cleave::sampling {
namespace {

// A million tokens this far below the best still weigh less than a float32's last bit.
constexpr float kNegligibleLogOdds = -32;

void apply_logit_processors(LogitBlocks& logits, const GenerationRequest& request,
                            std::span<const TokenId> tokens) {
  const SamplingOptions& options = request.sampling;
  const std::span reply = tokens.subspan(request.prompt.size());
  for (const auto& [token, bias] : options.logit_bias) logits.edit(token) += bias;
  if (const float penalty = options.repetition_penalty; penalty != 1) {
    std::vector<bool> is_done(logits.tokens());
    for (const TokenId token : tokens) {
      if (is_done[token]) continue;
      is_done[token] = true;
      logits.edit(token) = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
    }
  }
  if (options.presence_penalty != 0 || options.frequency_penalty != 0) {
    std::vector<bool> is_present(logits.tokens());
    for (const TokenId token : reply) {
      logits.edit(token) -= options.frequency_penalty + (is_present[token] ? 0 : options.presence_penalty);
      is_present[token] = true;
    }
  }
  if (std::ssize(reply) < request.min_tokens) {
    for (const TokenId token : request.stop_tokens) logits.edit(token) = kImpossible;
  }
}

/// The floor that admits exactly the logits at most `distance` below the best.
Candidate floor_below(Candidate best, double distance) {
  const double exact = std::max<double>(best.logit - distance, std::numeric_limits<float>::lowest());
  const auto logit = static_cast<float>(exact);
  return {logit < exact ? std::nextafter(logit, best.logit) : logit, std::numeric_limits<TokenId>::max()};
}

/// Rejection sampling, as tensor/sampling.hpp describes it. At least one try in about 128 succeeds.
class RejectionSampler {
 public:
  RejectionSampler(const LogitRow& row, const SampleParams& params)
      : row_(row), params_(params), running_bounds_(row.block_peaks().size()) {}

  /// Samples among the tokens that reach `floor`, as the best must.
  Candidate next(Candidate floor) {
    const std::span peaks = row_.block_peaks();
    std::int64_t total = 0;
    for (int block = 0; block < std::ssize(peaks); ++block) {
      if (Candidate{peaks[block], block * LogitBlocks::kBlock}.reaches(floor)) {
        total += kBestOdds >> -static_cast<int>(exponent(peaks[block]));
      }
      running_bounds_[block] = total;
    }
    while (true) {
      const std::int64_t point = std::min(static_cast<std::int64_t>(uniform() * total), total - 1);
      const auto block =
          static_cast<int>(std::ranges::upper_bound(running_bounds_, point) - running_bounds_.begin());
      const Candidate candidate =
          row_[block * LogitBlocks::kBlock + static_cast<int>(uniform() * LogitBlocks::kBlock)];
      if (candidate.reaches(floor) &&
          uniform() < math::exp2(exponent(candidate.logit) - std::trunc(exponent(peaks[block])))) {
        return candidate;
      }
    }
  }

 private:
  float exponent(float logit) const { return (logit - row_.best().logit) * params_.scale; }
  double uniform() { return params_.uniform(uniforms_used_++); }

  const LogitRow& row_;
  SampleParams params_;
  std::uint64_t uniforms_used_ = 0;
  std::vector<std::int64_t> running_bounds_;
};

/// Whether the tokens that reach `some` hold less than `share` of the odds of those that reach `all`.
bool hold_less_than(double share, const LogitRow& row, float scale, Candidate all, Candidate some) {
  const LogitRow::Odds rough = row.odds<Precision::rough>(scale, all, some);
  const double limit = share / (1 - share) * (rough.of_all - rough.of_some);
  if (rough.of_some * kRoughness < limit) return true;
  if (rough.of_some > limit * kRoughness) return false;
  const LogitRow::Odds full = row.odds<Precision::full>(scale, all, some);
  return full.of_some < share * full.of_all;
}

SampleParams sample_params(const SamplingOptions& options, std::size_t position) {
  constexpr double kLargest = 1e30;
  if (options.temperature == 0) return {};
  const double temperature = options.temperature;
  const float cutoff = std::clamp(static_cast<float>(math::log(options.min_p)), kNegligibleLogOdds, 0.0F);
  // The seed is hashed first, or some pairs of seeds would give the same random numbers at an offset.
  return {false, static_cast<float>(std::min(std::numbers::log2e / temperature, kLargest)),
          std::min(-cutoff * temperature, kLargest), random_bits(random_bits(options.seed, 0), position)};
}

TokenId sample_row(const LogitRow& row, const SamplingOptions& options, std::size_t position) {
  const Candidate best = row.best();
  const SampleParams params = sample_params(options, position);
  if (params.is_greedy || !std::isfinite(best.logit)) return best.id;

  Candidate floor = floor_below(best, params.depth);
  if (options.top_k > 0 && options.top_k < row.tokens()) {
    if (const Candidate last = row.likeliest(options.top_k).back(); last.reaches(floor)) floor = last;
  }

  RejectionSampler sampler(row, params);
  Candidate sampled = sampler.next(floor);
  // Top-p by rejection: if a token lies outside the nucleus, so do all that are less likely.
  while (options.top_p < 1 && sampled.id != best.id) {
    const Candidate likelier{sampled.logit, sampled.id - 1};
    if (hold_less_than(options.top_p, row, params.scale, floor, likelier)) break;
    sampled = sampler.next(likelier);
  }
  return sampled.id;
}

TokenId first_allowed(std::span<const std::uint64_t> mask) {
  const auto word = std::ranges::find_if(mask, [](std::uint64_t bits) { return bits != 0; });
  expect(word != mask.end(), "an allowed token");
  return static_cast<TokenId>(word - mask.begin()) * LogitBlocks::kBlock + std::countr_zero(*word);
}

}  // namespace

TokenId sample(std::span<const float> logits, const GenerationRequest& request,
               std::span<const TokenId> tokens, std::span<const std::uint64_t> allowed) {
  LogitBlocks adjusted(logits);
  apply_logit_processors(adjusted, request, tokens);
  if (!allowed.empty()) adjusted.keep_only(allowed);
  const LogitRow row(std::move(adjusted));
  if (!allowed.empty() && row.best().logit == kImpossible) return first_allowed(allowed);
  return sample_row(row, request.sampling, tokens.size());
}

std::optional<SampleParams> device_sample_params(const GenerationRequest& request, std::size_t position) {
  const SamplingOptions& options = request.sampling;
  const bool is_adjusted = !options.logit_bias.empty() || options.repetition_penalty != 1 ||
                           options.presence_penalty != 0 || options.frequency_penalty != 0 ||
                           std::cmp_less(position - request.prompt.size(), request.min_tokens);
  const bool is_truncated = options.temperature != 0 && (options.top_k > 0 || options.top_p < 1);
  if (is_adjusted || is_truncated) return std::nullopt;
  return sample_params(options, position);
}

ScoredToken score(std::span<const float> logits, TokenId token, int alternatives) {
  const LogitRow row{LogitBlocks(logits)};
  const Candidate best = row.best();
  double normalizer = std::numeric_limits<double>::quiet_NaN();
  if (std::isfinite(best.logit)) {
    const Candidate floor = floor_below(best, -kNegligibleLogOdds);
    normalizer =
        best.logit + math::log(row.odds<Precision::full>(std::numbers::log2e_v<float>, floor, best).of_all);
  }
  const auto logprob_of = [&](TokenId id) { return static_cast<float>(logits[id] - normalizer); };

  std::vector<Candidate> likeliest = row.likeliest(alternatives);
  std::ranges::sort(likeliest, &Candidate::is_likelier_than);
  ScoredToken scored{token, logprob_of(token)};
  for (const Candidate candidate : likeliest) scored.top.push_back({candidate.id, logprob_of(candidate.id)});
  return scored;
}

}  // namespace cleave::sampling
