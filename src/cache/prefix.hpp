#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"

namespace cleave::cache {

/// The first tokens of a sequence, as a key of the prefix cache. Tokens in different namespaces never match,
/// so that one client cannot learn from a hit what another has sent.
struct Prefix {
  std::string_view cache_namespace;
  std::span<const TokenId> tokens;

  Prefix first(std::size_t count) const { return {cache_namespace, tokens.first(count)}; }
};

/// The SHA-256 of a page's tokens and of the digest before it, so it stands for the whole prefix. With a
/// weaker hash, a client could forge a prompt that collides with another namespace's.
using Digest = std::string;

/// Adds the digests of the full pages that `digests` lacks. Equal prefixes differ in different scopes.
void extend_digests(std::vector<Digest>& digests, std::string_view scope, Prefix prefix, int page_tokens);

}  // namespace cleave::cache
