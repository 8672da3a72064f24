#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_set>
#include <vector>

#include "cache/prefix.hpp"

namespace cleave::control {

/// Cache-aware load balancing: picks the replica with the fewest queued tokens, less those that its prefix
/// cache should hit. It infers each cache from what it has routed there, so a wrong guess costs only time.
class ReplicaRouter {
 public:
  struct Load {
    std::int64_t queued_tokens = 0;
    std::int64_t requests = 0;  // ever given to it
  };

  explicit ReplicaRouter(int replicas) : replicas_(replicas) {}

  /// Until this is called, prefixes do not count.
  void expect_caches(int pages, int page_tokens);

  Load& load(int replica) { return replicas_[replica].load; }
  const Load& load(int replica) const { return replicas_[replica].load; }
  std::optional<int> choose(cache::Prefix prompt, const std::function<bool(int)>& is_eligible) const;

  void record_prefix(int index, cache::Prefix prefix);
  void forget_cache(int replica);

 private:
  /// The first bytes of each page's cache::Digest.
  using Digests = std::vector<std::uint64_t>;

  struct Replica {
    Load load;
    // A two-generation LRU: when the first set has half a cache, it becomes the second.
    std::unordered_set<std::uint64_t> recent_pages, older_pages;
  };

  Digests digests_of(cache::Prefix prefix) const;

  std::vector<Replica> replicas_;
  std::size_t pages_ = 0;
  int page_tokens_ = 0;
};

}  // namespace cleave::control
