#include "sampling/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "sampling/logit_row.hpp"

namespace cleave::sampling {
namespace {

using Logits = std::vector<float>;
using Tokens = std::vector<TokenId>;

constexpr int kSamples = 10'000;

Logits random_logits(int count, float mean, float deviation) {
  std::mt19937 generator(count);
  std::normal_distribution<float> normal(mean, deviation);
  Logits logits(count);
  for (float& logit : logits) logit = normal(generator);
  return logits;
}

Tokens likeliest_first(const Logits& logits) {
  Tokens order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](TokenId id) { return std::pair{-logits[id], id}; });
  return order;
}

void normalize(std::vector<double>& odds) {
  const double total = std::accumulate(odds.begin(), odds.end(), 0.0);
  for (double& value : odds) value /= total;
}

/// Temperature, min-p, top-k and top-p, each over what the one before has left.
std::vector<double> probabilities(const Logits& logits, const SamplingOptions& options) {
  const Tokens order = likeliest_first(logits);
  std::vector<double> odds(logits.size());
  for (int place = 0; place < std::ssize(order) && (options.top_k == 0 || place < options.top_k); ++place) {
    const double value = std::exp((double{logits[order[place]]} - logits[order[0]]) / options.temperature);
    if (value >= options.min_p) odds[order[place]] = value;
  }
  normalize(odds);
  double held = 0;
  for (const TokenId id : order) {
    if (held >= options.top_p) odds[id] = 0;
    held += odds[id];
  }
  normalize(odds);
  return odds;
}

TokenId sample_with(const Logits& logits, SamplingOptions options, std::uint64_t seed,
                    std::span<const TokenId> tokens = {}) {
  options.seed = seed;
  return sample(logits, {.sampling = std::move(options)}, tokens);
}

std::set<TokenId> support(const Logits& logits, const SamplingOptions& options) {
  std::set<TokenId> sampled;
  for (int seed = 0; seed < 1000; ++seed) sampled.insert(sample_with(logits, options, seed));
  return sampled;
}

/// Holds each count to five standard deviations, and an impossible outcome to none.
template <typename Sampler>
testing::AssertionResult is_distributed_as(const std::vector<double>& expected, const Sampler& sample_at) {
  std::vector<int> counts(expected.size());
  for (int number = 0; number < kSamples; ++number) ++counts.at(sample_at(number));
  for (std::size_t id = 0; id < counts.size(); ++id) {
    const double mean = kSamples * expected[id];
    if (std::abs(counts[id] - mean) > (mean > 0 ? 5 * std::sqrt(mean * (1 - expected[id])) + 1 : 0)) {
      return testing::AssertionFailure()
             << id << " was sampled " << counts[id] << " times, not about " << mean;
    }
  }
  return testing::AssertionSuccess();
}

TokenId greedy(const Logits& logits, SamplingOptions options, const Tokens& prompt = {},
               const Tokens& reply = {}) {
  options.temperature = 0;
  Tokens tokens = prompt;
  for (const TokenId token : reply) tokens.push_back(token);
  return sample(logits, {.prompt = prompt, .sampling = std::move(options)}, tokens);
}

/// What `logit` becomes as token 0, found by bisecting on the logit of a rival that is never penalised.
float adjusted(float logit, const SamplingOptions& options, const Tokens& prompt, const Tokens& reply) {
  float low = -64;
  float high = 64;
  for (int step = 0; step < 20; ++step) {
    const float middle = (low + high) / 2;
    (greedy({logit, middle, -100}, options, prompt, reply) == 0 ? low : high) = middle;
  }
  return low;
}

TEST(Sampler, FollowsThePlainDistribution) {
  const std::vector<SamplingOptions> cases = {
      {},
      {.temperature = 0.3F},
      {.temperature = 2},
      {.top_k = 5},
      {.top_k = 1000},
      {.top_p = 0.5F},
      {.top_p = 0.95F},
      {.min_p = 0.1F},
      {.temperature = 2, .min_p = 0.3F},
      {.temperature = 2, .top_p = 0.7F},
      {.top_k = 6, .top_p = 0.7F},
      {.temperature = 1.5F, .top_k = 12, .top_p = 0.8F, .min_p = 0.2F},
  };
  const Logits logits = random_logits(40, 500, 1.5F);
  for (const SamplingOptions& options : cases) {
    EXPECT_TRUE(is_distributed_as(probabilities(logits, options),
                                  [&](int seed) { return sample_with(logits, options, seed); }))
        << "case " << &options - cases.data();
  }
}

TEST(Sampler, FollowsTheSameDistributionAcrossBlocksAndTies) {
  const std::vector<SamplingOptions> cases = {
      {},
      {.temperature = 0.4F},
      {.top_k = 3},
      {.top_k = 77},
      {.top_p = 0.1F},
      {.top_p = 0.6F},
      {.min_p = 0.05F},
      {.temperature = 2, .top_k = 150, .top_p = 0.7F, .min_p = 0.1F},
  };
  Logits logits = random_logits(333, 0, 1.5F);
  for (const bool has_ties : {false, true}) {
    for (float& logit : logits) logit = has_ties ? std::round(logit) : logit;
    for (const SamplingOptions& options : cases) {
      EXPECT_TRUE(is_distributed_as(probabilities(logits, options),
                                    [&](int seed) { return sample_with(logits, options, seed); }))
          << "case " << &options - cases.data() << ", ties " << has_ties;
    }
  }
}

TEST(Sampler, CutsWhatTheMaskLeaves) {
  const std::vector<std::uint64_t> mask = {0x8000'0000'F0F0'0001, 0, ~std::uint64_t{0},
                                           6};  // and none beyond
  const Logits logits = random_logits(333, 0, 1.5F);
  Logits left = logits;
  for (std::size_t id = 0; id < left.size(); ++id) {
    if (id >= 256 || (mask[id / 64] >> id % 64 & 1) == 0) left[id] = -INFINITY;
  }
  for (SamplingOptions options : std::vector<SamplingOptions>{{}, {.top_k = 9, .top_p = 0.8F}}) {
    EXPECT_TRUE(is_distributed_as(probabilities(left, options), [&](int seed) {
      options.seed = seed;
      return sample(logits, {.sampling = options}, {}, mask);
    }));
  }
}

TEST(Sampler, IsFreshAtEachPosition) {
  const Logits logits = random_logits(12, 0, 1);
  const Tokens tokens(kSamples);
  EXPECT_TRUE(is_distributed_as(probabilities(logits, {}), [&](int position) {
    return sample_with(logits, {}, 7, std::span(tokens).first(position));
  }));
}

TEST(Sampler, IsIndependentForNeighbouringSeedsAndPositions) {
  const Logits even(4);
  const std::vector<double> pairs(16, 1.0 / 16);
  const Tokens one = {0};
  EXPECT_TRUE(is_distributed_as(
      pairs, [&](int seed) { return 4 * sample_with(even, {}, seed) + sample_with(even, {}, seed, one); }));
  EXPECT_TRUE(is_distributed_as(pairs, [&](int seed) {
    return 4 * sample_with(even, {}, seed + 1) + sample_with(even, {}, seed, one);
  }));
}

TEST(Sampler, DependsOnTheSeedAndThePositionAlone) {
  const Logits even(1000);
  for (int seed = 0; seed < 20; ++seed) {
    const TokenId as_prompt = sample(
        even, {.prompt = {1, 2, 3}, .sampling = {.seed = static_cast<std::uint64_t>(seed)}}, Tokens{1, 2, 3});
    EXPECT_EQ(sample_with(even, {}, seed, Tokens{9, 8, 7}), as_prompt);
  }
}

TEST(Sampler, GivesTiesToTheLowerId) {
  const Logits logits = {0, 1, 0, 1, 1, 1};
  EXPECT_EQ(greedy(logits, {}), 1);
  EXPECT_EQ(support(logits, {.top_k = 2}), (std::set{1, 3}));
  EXPECT_EQ(support(logits, {.top_k = 5}), (std::set{0, 1, 3, 4, 5}));
  EXPECT_EQ(support(Logits(4), {.top_p = 0.5F}), (std::set{0, 1}));
  EXPECT_EQ(support(Logits(4), {.top_p = 0.51F}), (std::set{0, 1, 2}));
  EXPECT_EQ(support(logits, {.min_p = 1}), (std::set{1, 3, 4, 5}));
}

TEST(Sampler, KeepsTheBestTokenAtEveryExtreme) {
  const Logits logits = {1, 1.5F, -3};
  for (const SamplingOptions& options : std::vector<SamplingOptions>{
           {.temperature = 1e-44F}, {.top_k = 1}, {.top_p = 0}, {.top_p = 1e-30F}, {.min_p = 1}}) {
    EXPECT_EQ(support(logits, options), std::set{1});
  }
}

TEST(Sampler, GivesATokenWhateverTheLogits) {
  EXPECT_EQ(support({-INFINITY, 0, -INFINITY, 0}, {.temperature = 1e30F}), (std::set{1, 3}));
  EXPECT_EQ(support({0, INFINITY, 0}, {}), std::set{1});
  for (const Logits& logits : {Logits{NAN, NAN}, {NAN, 0}, {0, NAN}, {-INFINITY, -INFINITY}}) {
    for (const TokenId id : support(logits, {.top_p = 0.9F})) EXPECT_TRUE(id == 0 || id == 1) << id;
  }
}

TEST(Sampler, PenalisesRepetitionOnceInPromptOrReply) {
  const SamplingOptions options{.repetition_penalty = 2};
  EXPECT_EQ(adjusted(3, options, {0}, {}), 1.5F);
  EXPECT_EQ(adjusted(3, options, {0, 0}, {0, 0}), 1.5F);
  EXPECT_EQ(adjusted(-3, options, {2}, {0}), -6);
  EXPECT_EQ(adjusted(3, options, {2}, {2}), 3);
}

TEST(Sampler, PenalisesPresenceAndFrequencyInTheReplyOnly) {
  EXPECT_EQ(adjusted(3, {.presence_penalty = 0.5F}, {0}, {0, 2, 0}), 2.5F);
  EXPECT_EQ(adjusted(3, {.frequency_penalty = 0.5F}, {0}, {0, 2, 0}), 2);
  EXPECT_EQ(adjusted(3, {.presence_penalty = -2, .frequency_penalty = 0.25F}, {2}, {0, 0, 0}), 4.25F);
  EXPECT_EQ(adjusted(3, {.presence_penalty = 2, .frequency_penalty = 2}, {0, 0}, {2}), 3);
}

TEST(Sampler, AddsTheBiasBeforeThePenaltiesAndTheCuts) {
  EXPECT_EQ(adjusted(3, {.repetition_penalty = 2, .presence_penalty = 1, .logit_bias = {{0, 5}}}, {2}, {0}),
            3);
  EXPECT_EQ(support({0, 9, 1}, {.top_k = 1, .logit_bias = {{1, -100}}}), std::set{2});
}

TEST(Sampler, HoldsBackStopTokensUntilMinTokens) {
  for (const float temperature : {0.0F, 1.0F}) {
    const GenerationRequest request{.prompt = {2, 2, 2},
                                    .min_tokens = 2,
                                    .stop_tokens = {0, 1},
                                    .sampling = {.temperature = temperature, .logit_bias = {{1, 100}}}};
    const Logits logits = {50, 50, 0};
    EXPECT_EQ(sample(logits, request, Tokens(3, 2)), 2);
    EXPECT_EQ(sample(logits, request, Tokens(4, 2)), 2);
    EXPECT_EQ(sample(logits, request, Tokens(5, 2)), 1);
  }
}

TEST(LogitRow, FindsOneLogitThatIsNotFiniteAnywhere) {
  const Logits finite = random_logits(133, 0, 1e37F);
  EXPECT_TRUE(are_finite(finite));
  for (const float bad : {INFINITY, -INFINITY, NAN}) {
    for (std::size_t at = 0; at < finite.size(); ++at) {
      Logits logits = finite;
      logits[at] = bad;
      ASSERT_FALSE(are_finite(logits)) << bad << " at " << at;
    }
  }
}

TEST(Score, MatchesFloat64) {
  for (const Logits& logits : {random_logits(1, 0, 1), random_logits(7, -1000, 3),
                               random_logits(501, 1000, 60), random_logits(151'936, 0, 3)}) {
    const Tokens order = likeliest_first(logits);
    const double peak = logits[order.front()];
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - peak);
    const auto expect_logprob = [&](TokenId id, float logprob) {
      const double expected = logits[id] - peak - std::log(total);
      EXPECT_NEAR(logprob, expected, 0x1p-23 * (1 + std::abs(expected))) << id << " of " << logits.size();
    };

    const ScoredToken scored = score(logits, order.back(), 20);
    EXPECT_EQ(scored.id, order.back());
    expect_logprob(scored.id, scored.logprob);
    ASSERT_EQ(scored.top.size(), std::min<std::size_t>(20, logits.size()));
    for (std::size_t place = 0; place < scored.top.size(); ++place) {
      EXPECT_EQ(scored.top[place].id, order[place]);
      expect_logprob(order[place], scored.top[place].logprob);
    }
  }
}

TEST(Score, ListsNoAlternativesUnlessAsked) {
  EXPECT_EQ(score(Logits{-INFINITY, 4}, 1, 0), (ScoredToken{1, 0, {}}));
}

}  // namespace
}  // namespace cleave::sampling
