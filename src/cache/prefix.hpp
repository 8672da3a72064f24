#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/token.hpp"

namespace cleave::cache {

/// The first tokens of a sequence, as caches know them. Equal tokens in different namespaces have nothing in
/// common, so that one client cannot learn from a hit what another has sent.
struct Prefix {
  std::string_view cache_namespace;
  std::span<const TokenId> tokens;

  Prefix first(std::size_t count) const { return {cache_namespace, tokens.first(count)}; }
};

}  // namespace cleave::cache
