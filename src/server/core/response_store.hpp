#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace cleave::core {

/// One turn of a conversation, as JSON texts. The earlier turns are found through `previous_id`, so a
/// conversation takes memory in proportion to its length.
struct StoredResponse {
  std::string id;
  std::string previous_id;          // empty in the first turn
  std::string input;                // what this turn's request added
  std::vector<std::string> output;  // item by item
  std::string body;                 // as its client got it

  std::int64_t bytes() const;
};

/// The responses that clients may come back to, in memory. A client sees only its own. When the store is
/// full, the client that holds the most loses the one that it used least recently. Thread-safe.
class ResponseStore {
 public:
  explicit ResponseStore(std::int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  void add(const std::string& client, StoredResponse response);
  /// Null if there is none. It counts as a use.
  std::shared_ptr<const StoredResponse> find(const std::string& client, std::string_view id);
  /// Whether there was one.
  bool remove(const std::string& client, std::string_view id);

 private:
  using ByUse = std::list<std::shared_ptr<const StoredResponse>>;  // the least recent first
  struct ClientResponses {
    ByUse by_use;
    std::unordered_map<std::string_view, ByUse::iterator> by_id;
    std::int64_t bytes = 0;
  };

  void erase(ClientResponses& owner, ByUse::iterator response);

  const std::int64_t capacity_bytes_;
  std::mutex mutex_;
  std::map<std::string, ClientResponses> clients_;  // at most one for each API key
  std::int64_t bytes_ = 0;
};

}  // namespace cleave::core
