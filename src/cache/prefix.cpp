#include "cache/prefix.hpp"

#include "base/sha256.hpp"

namespace cleave::cache {

void extend_digests(std::vector<Digest>& digests, std::string_view scope, Prefix prefix, int page_tokens) {
  while (digests.size() < prefix.tokens.size() / page_tokens) {
    const auto tokens = prefix.tokens.subspan(digests.size() * page_tokens, page_tokens);
    Digest chain = digests.empty() ? sha256(sha256(scope) + sha256(prefix.cache_namespace)) : digests.back();
    digests.push_back(
        sha256(chain.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes())));
  }
}

}  // namespace cleave::cache
