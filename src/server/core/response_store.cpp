#include "server/core/response_store.hpp"

#include <algorithm>
#include <utility>

namespace cleave::core {

std::int64_t StoredResponse::bytes() const {
  constexpr std::size_t kIndexBytes = 256;  // the nodes of the list and the map, and the allocator's headers
  std::size_t total = sizeof(*this) + kIndexBytes + id.capacity() + previous_id.capacity() +
                      input.capacity() + body.capacity();
  for (const std::string& item : output) total += sizeof(std::string) + item.capacity();
  return static_cast<std::int64_t>(total);
}

void ResponseStore::add(const std::string& client, StoredResponse response) {
  const auto stored = std::make_shared<const StoredResponse>(std::move(response));
  const std::lock_guard lock(mutex_);
  ClientResponses& own = clients_[client];
  own.by_id.emplace(stored->id, own.by_use.insert(own.by_use.end(), stored));
  own.bytes += stored->bytes();
  bytes_ += stored->bytes();
  while (bytes_ > capacity_bytes_) {
    ClientResponses& largest =
        std::ranges::max_element(clients_, {}, [](const auto& each) { return each.second.bytes; })->second;
    erase(largest, largest.by_use.begin());
  }
}

std::shared_ptr<const StoredResponse> ResponseStore::find(const std::string& client, std::string_view id) {
  const std::lock_guard lock(mutex_);
  ClientResponses& own = clients_[client];
  const auto found = own.by_id.find(id);
  if (found == own.by_id.end()) return nullptr;
  own.by_use.splice(own.by_use.end(), own.by_use, found->second);
  return *found->second;
}

bool ResponseStore::remove(const std::string& client, std::string_view id) {
  const std::lock_guard lock(mutex_);
  ClientResponses& own = clients_[client];
  const auto found = own.by_id.find(id);
  if (found == own.by_id.end()) return false;
  erase(own, found->second);
  return true;
}

void ResponseStore::erase(ClientResponses& owner, ByUse::iterator response) {
  const std::int64_t bytes = (*response)->bytes();
  owner.bytes -= bytes;
  bytes_ -= bytes;
  owner.by_id.erase((*response)->id);
  owner.by_use.erase(response);
}

}  // namespace cleave::core
