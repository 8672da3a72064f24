#include "ranks/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "base/arithmetic.hpp"
#include "base/top_k.hpp"

namespace cleave {
namespace {

// A million tokens this far below the best still weigh less than a float32's last bit.
constexpr float kNegligibleLogOdds = -32;

struct Candidate {
  TokenId id;
  float odds;  // against the best token
};

bool is_likelier(Candidate a, Candidate b) { return a.odds != b.odds ? a.odds > b.odds : a.id < b.id; }

double total_odds(const std::vector<Candidate>& candidates) {
  return std::accumulate(candidates.begin(), candidates.end(), 0.0,
                         [](double sum, Candidate candidate) { return sum + candidate.odds; });
}

TokenId best_token(std::span<const float> logits) {
  return static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
}

void adjust(std::span<float> logits, const GenerationRequest& request, std::span<const TokenId> tokens) {
  const SamplingOptions& options = request.sampling;
  const std::span reply = tokens.subspan(request.prompt.size());
  for (const auto& [token, bias] : options.logit_bias) logits[token] += bias;
  if (const float penalty = options.repetition_penalty; penalty != 1) {
    for (const TokenId token : std::set(tokens.begin(), tokens.end())) {
      logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
    }
  }
  if (options.presence_penalty != 0 || options.frequency_penalty != 0) {
    std::map<TokenId, float> counts;
    for (const TokenId token : reply) ++counts[token];
    for (const auto& [token, count] : counts) {
      logits[token] -= options.presence_penalty + options.frequency_penalty * count;
    }
  }
  if (std::ssize(reply) < request.min_tokens) {
    for (const TokenId token : request.stop_tokens) logits[token] = -std::numeric_limits<float>::infinity();
  }
}

/// Keeps the fewest likeliest candidates that hold `share` of the total.
void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  const double total = total_odds(candidates);
  // Those below this cannot add up to the part that is dropped, so they need not be sorted.
  const double floor = std::min(1.0, (1 - share) * total / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [&](Candidate candidate) { return candidate.odds < floor; });
  std::ranges::sort(candidates, is_likelier);
  std::size_t kept = 1;
  for (double held = candidates[0].odds; kept < candidates.size() && held < share * total; ++kept) {
    held += candidates[kept].odds;
  }
  candidates.resize(kept);
}

TokenId draw(std::span<const float> logits, const SamplingOptions& options, std::size_t position) {
  const TokenId best = best_token(logits);
  if (options.temperature == 0 || !std::isfinite(logits[best])) return best;

  std::vector<Candidate> candidates;
  const float cutoff = std::max(kNegligibleLogOdds, std::log(options.min_p));
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    const float log_odds = (logits[token] - logits[best]) / options.temperature;
    if (log_odds >= cutoff) candidates.push_back({token, std::exp(log_odds)});
  }
  if (options.top_k > 0 && options.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + options.top_k, is_likelier);
    candidates.resize(options.top_k);
  }
  if (options.top_p < 1) keep_nucleus(candidates, options.top_p);

  // The seed is mixed first, or some pairs of seeds would give one stream at two offsets.
  const std::uint64_t bits = random_bits(random_bits(options.seed, 0), position);
  double remaining = static_cast<double>(bits >> 11) * 0x1p-53 * total_odds(candidates);
  for (const Candidate& candidate : candidates) {
    remaining -= candidate.odds;
    if (remaining < 0) return candidate.id;
  }
  return best;
}

}  // namespace

TokenId sample(std::span<const float> logits, const GenerationRequest& request,
               std::span<const TokenId> tokens) {
  std::vector<float> adjusted(logits.begin(), logits.end());
  adjust(adjusted, request, tokens);
  return draw(adjusted, request.sampling, tokens.size());
}

ScoredToken score(std::span<const float> logits, TokenId token, int alternatives) {
  const float peak = logits[best_token(logits)];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - peak);
  const double normalizer = peak + std::log(total);
  const auto logprob_of = [&](TokenId id) { return static_cast<float>(logits[id] - normalizer); };

  std::vector<TokenId> likeliest(std::min<std::size_t>(alternatives, logits.size()));
  find_largest(logits, likeliest);
  ScoredToken scored{token, logprob_of(token)};
  for (const TokenId id : likeliest) scored.top.push_back({id, logprob_of(id)});
  return scored;
}

}  // namespace cleave
