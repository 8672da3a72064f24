#include "control/replica_router.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace cleave::control {
namespace {

// Most queued tokens are of replies, which run beside a new request; a prefix would have to run before it.
constexpr std::int64_t kWorthOfCachedToken = 4;
constexpr int kMaxRememberedPages = 1 << 18;

}  // namespace

void ReplicaRouter::expect_caches(int pages, int page_tokens) {
  pages_ = replicas_.size() > 1 ? std::min(pages, kMaxRememberedPages) : 0;
  page_tokens_ = page_tokens;
}

ReplicaRouter::Digests ReplicaRouter::digests_of(cache::Prefix prefix) const {
  std::vector<cache::Digest> whole;
  if (pages_ > 0) cache::extend_digests(whole, /*scope=*/"", prefix, page_tokens_);
  Digests digests(whole.size());
  for (std::size_t page = 0; page < digests.size(); ++page)
    std::memcpy(&digests[page], whole[page].data(), sizeof digests[page]);
  return digests;
}

std::optional<int> ReplicaRouter::choose(cache::Prefix prompt,
                                         const std::function<bool(int)>& is_eligible) const {
  const Digests digests = digests_of(prompt);
  const auto cost_of = [&](int index) {
    const Replica& replica = replicas_[index];
    const auto first_miss = std::ranges::find_if(digests, [&](std::uint64_t page) {
      return !replica.recent_pages.contains(page) && !replica.older_pages.contains(page);
    });
    const auto cached = (first_miss - digests.begin()) * static_cast<std::int64_t>(page_tokens_);
    return std::pair(replica.load.queued_tokens - kWorthOfCachedToken * cached, replica.load.requests);
  };
  std::vector<int> eligible;
  for (int index = 0; index < std::ssize(replicas_); ++index) {
    if (is_eligible(index)) eligible.push_back(index);
  }
  return eligible.empty() ? std::nullopt : std::optional(std::ranges::min(eligible, {}, cost_of));
}

void ReplicaRouter::record_prefix(int index, cache::Prefix prefix) {
  Replica& replica = replicas_[index];
  if (2 * replica.recent_pages.size() >= pages_)
    replica.older_pages = std::exchange(replica.recent_pages, {});
  const Digests digests = digests_of(prefix);
  replica.recent_pages.insert(digests.begin(), digests.end());
}

void ReplicaRouter::forget_cache(int replica) { replicas_[replica] = {load(replica)}; }

}  // namespace cleave::control
