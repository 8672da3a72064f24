#pragma once

namespace cleave {

/// Tokens in a page of the KV cache. Attention also splits the keys here, whatever the chunking.
constexpr int kPageTokens = 64;

}  // namespace cleave
