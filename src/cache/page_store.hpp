#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cache/number_pool.hpp"
#include "cache/prefix.hpp"

namespace cleave::cache {

/// Reference-counted pages, and the prefix cache over them. A full page is published under its tokens and the
/// page before it. Once it has no users, it stays cached until it is evicted, least recently used first.
class PageStore {
 public:
  PageStore(int capacity, int page_tokens, std::function<void(int page)> on_evict)
      : pool_(capacity), page_tokens_(page_tokens), on_evict_(std::move(on_evict)) {}

  /// Pages with no user, published or not.
  int available() const { return pool_.available() + static_cast<int>(idle_.size()); }

  /// The published pages that `prefix` begins with.
  std::vector<int> find(Prefix prefix) const;
  /// Changes whenever the page is handed out for other tokens.
  std::uint64_t generation(int page) const { return pages_[page].generation; }
  /// Becomes a user of published pages.
  void share(std::span<const int> pages);
  /// Lengthens a page table to hold `tokens`, or returns false and leaves it as it was.
  bool reserve(std::vector<int>& pages, int tokens);
  /// Publishes `pages[index]`, which follows published ones, or swaps it for an equal published page.
  void publish(std::vector<int>& pages, int index, Prefix sequence);
  /// Keeps `find` from a published page, and so from all that follow it. They are evicted as usual.
  void invalidate(int page);
  /// Shortens a page table to what so many tokens need.
  void release(std::vector<int>& pages, int kept_tokens = 0);

 private:
  /// Compared in full, so there is no hash whose collision could give a sequence another's pages.
  struct Key {
    int previous_page = -1;       // a hidden page has its own number here, and no tokens
    std::string cache_namespace;  // of a first page; the others have it through that one
    std::vector<TokenId> tokens;

    auto operator<=>(const Key&) const = default;
  };
  struct Page {
    int users = 0;
    std::uint64_t generation = 0;
    std::optional<std::map<Key, int>::iterator> published;
    std::list<int>::iterator place_in_idle;
  };

  Key key_of(std::span<const int> pages, int index, Prefix sequence) const;
  int take();

  NumberPool pool_;
  int page_tokens_;
  std::function<void(int)> on_evict_;
  std::vector<Page> pages_;
  std::map<Key, int> published_;
  /// Published pages with no user, in order of eviction. Each is ahead of the page that it follows.
  std::list<int> idle_;
};

}  // namespace cleave::cache
