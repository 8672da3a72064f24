#include "cuda/twins.hpp"
#include "sampling/sampler.hpp"

namespace cleave {
namespace {

TEST_F(OnAGpu, ASeedSamplesTheTokenThatTheHostWould) {
  Twin twin = gpu();
  for (const int vocabulary : {1, 63, 65, 1000, 33'000}) {
    const Tensor logits = twin.random(24, vocabulary, 3);  // in bfloat16 the best is often tied
    Matrix on_host = twin.download(logits);
    std::vector<SampleParams> samples;
    std::vector<TokenId> expected;
    for (int row = 0; row < logits.rows; ++row) {
      GenerationRequest request{std::vector<TokenId>(1 + row)};
      request.sampling = {.temperature = std::array{0.0F, 1e-30F, 0.3F, 1.0F, 1.0F, 50.0F}[row % 6],
                          .min_p = row < 12 ? 0 : 0.2F,
                          .seed = random_bits(vocabulary, row)};
      samples.push_back(
          sampling::device_sample_params(request, request.prompt.size()).value_or(SampleParams{}));
      expected.push_back(sampling::sample(on_host.row(row), request, request.prompt));
    }
    std::vector<TokenId> tokens(logits.rows);
    ASSERT_TRUE(twin->sample_tokens({logits, samples, tokens}));
    EXPECT_EQ(tokens, expected) << vocabulary;
  }
}

TEST_F(OnAGpu, NoTokenIsSampledFromARowThatHasOverflowed) {
  Twin twin = gpu();
  Matrix logits(4, 130, 1);
  logits(0, 129) = NAN;
  logits(1, 64) = -INFINITY;
  logits(2, 0) = INFINITY;
  logits(3, 70) = logits(3, 128) = 2;
  std::vector<TokenId> tokens(logits.rows);
  twin->sample_tokens({twin.upload(logits), std::vector<SampleParams>(logits.rows), tokens});
  EXPECT_EQ(tokens, (std::vector{SampleArgs::kOverflow, SampleArgs::kOverflow, SampleArgs::kOverflow, 70}));
}

TEST(PlainSamples, AreOnlyThoseThatNeedNothingButTheLogits) {
  const auto is_plain = [](const SamplingOptions& options, int min_tokens = 0) {
    GenerationRequest request{{1, 2}, 9, min_tokens};
    request.sampling = options;
    return sampling::device_sample_params(request, 3).has_value();
  };
  EXPECT_TRUE(is_plain({}, 1));
  EXPECT_FALSE(is_plain({}, 2));
  EXPECT_TRUE(is_plain({.temperature = 0, .top_k = 5, .top_p = 0.5}));
  for (const SamplingOptions& options : std::initializer_list<SamplingOptions>{{.top_k = 5},
                                                                               {.top_p = 0.5},
                                                                               {.repetition_penalty = 2},
                                                                               {.presence_penalty = 1},
                                                                               {.frequency_penalty = 1},
                                                                               {.logit_bias = {{0, 1}}}})
    EXPECT_FALSE(is_plain(options));
}

}  // namespace
}  // namespace cleave
