#pragma once

#include <optional>
#include <span>

#include "engine/generation.hpp"
#include "tensor/sampling.hpp"

namespace cleave::sampling {

/// The token that follows `tokens`, which begin with the request's prompt. Randomness is keyed by the seed
/// and the position, so it does not depend on the batch or on earlier samples. `allowed` has a bit for each
/// token, the lowest first, and at least one of them set; if it is empty, any token is allowed.
TokenId sample(std::span<const float> logits, const GenerationRequest& request,
               std::span<const TokenId> tokens, std::span<const std::uint64_t> allowed = {});

/// The same sample as work for a Device, unless it needs a bias, a penalty, min_tokens, top-k or top-p.
std::optional<SampleParams> device_sample_params(const GenerationRequest& request, std::size_t position);

/// The log-probabilities of `token` and of the `alternatives` likeliest tokens.
ScoredToken score(std::span<const float> logits, TokenId token, int alternatives);

}  // namespace cleave::sampling
