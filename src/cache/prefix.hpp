#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/token.hpp"

namespace cleave::cache {

/// The first tokens of a sequence, as a key of the prefix cache. Tokens in different namespaces never match,
/// so that one client cannot learn from a hit what another has sent.
struct Prefix {
  std::string_view cache_namespace;
  std::span<const TokenId> tokens;

  Prefix first(std::size_t count) const { return {cache_namespace, tokens.first(count)}; }
};

}  // namespace cleave::cache
