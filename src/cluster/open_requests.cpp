#include "cluster/open_requests.hpp"

#include <algorithm>
#include <utility>

namespace cleave {

std::int64_t OpenRequests::Request::queued_tokens() const {
  // A chat's limit is often the whole context, which says nothing of its length and would hide every prompt.
  constexpr int kLongestLikelyReply = 1024;
  return std::int64_t{prompt_tokens} + std::min(reply_tokens, kLongestLikelyReply);
}

int OpenRequests::open(RequestId id, const GenerationRequest& request, Engine::Listener listener) {
  const auto load = std::ranges::min_element(
      loads_, {}, [](Load each) { return std::pair(each.queued_tokens, each.requests); });
  const Request& opened = requests_[id] = {std::make_shared<const Engine::Listener>(std::move(listener)),
                                           static_cast<int>(load - loads_.begin()),
                                           static_cast<int>(request.prompt.size()), request.max_tokens};
  load->queued_tokens += opened.queued_tokens();
  ++load->requests;
  return opened.replica;
}

OpenRequests::Listener OpenRequests::advance(RequestId id, const GenerationUpdate& update) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return nullptr;
  Request& request = found->second;
  const std::int64_t queued_before = request.queued_tokens();
  if (!update.tokens.empty()) request.prompt_tokens = 0;
  request.reply_tokens -= static_cast<int>(update.tokens.size());
  loads_[request.replica].queued_tokens += request.queued_tokens() - queued_before;

  Listener listener = request.listener;
  if (update.finish != FinishReason::none) close(id);
  return listener;
}

std::optional<int> OpenRequests::close(RequestId id) {
  const auto closed = requests_.extract(id);
  if (!closed) return std::nullopt;
  loads_[closed.mapped().replica].queued_tokens -= closed.mapped().queued_tokens();
  return closed.mapped().replica;
}

std::vector<OpenRequests::Listener> OpenRequests::close_all() {
  std::vector<Listener> listeners;
  while (!requests_.empty()) {
    listeners.push_back(requests_.begin()->second.listener);
    close(requests_.begin()->first);
  }
  return listeners;
}

}  // namespace cleave
