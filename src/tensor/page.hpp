#pragma once

namespace cleave::inline tensor {

/// Tokens in a page of the KV cache. Attention also splits the keys here, whatever the chunking.
constexpr int kPageTokens = 64;

}  // namespace cleave::inline tensor
