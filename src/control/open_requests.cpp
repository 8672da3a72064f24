#include "control/open_requests.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "protocol/message_checks.hpp"

namespace cleave::control {

std::vector<TokenId> OpenRequests::Request::tokens() const {
  std::vector<TokenId> all = request.prompt;
  all.insert(all.end(), progress.reply.begin(), progress.reply.end());
  return all;
}

void OpenRequests::open(RequestId id, GenerationRequest request, Engine::Listener listener) {
  requests_[id] = {.listener = std::make_shared<const Engine::Listener>(std::move(listener)),
                   .request = std::move(request),
                   .outage_mark = outage_seconds_};
  waiting_.insert(id);
}

void OpenRequests::close(RequestId id) {
  if (!requests_.contains(id)) return;
  withdraw(id);
  waiting_.erase(id);
  suspects_.erase(id);
  requests_.erase(id);
}

void OpenRequests::assign_replicas(const std::function<bool(int)>& is_available) {
  if (!isolated_ && !suspects_.empty()) isolate_next_suspect(is_available);
  const Request* suspect = isolated_ ? &requests_.at(*isolated_) : nullptr;
  if (suspect != nullptr && suspect->quarantine.concerns_ffn()) return;
  const auto is_eligible = [&](int replica) {
    return is_available(replica) && (suspect == nullptr || suspect->replica != replica);
  };
  while (!waiting_.empty()) {
    const RequestId id = *waiting_.begin();
    const GenerationRequest& request = requests_.at(id).request;
    const cache::Prefix reusable =
        request.score_prompt ? cache::Prefix{} : cache::Prefix{request.cache_namespace, request.prompt};
    const std::optional<int> replica = router_.choose(reusable, is_eligible);
    if (!replica) return;
    waiting_.erase(id);
    send_to(*replica, id);
  }
}

void OpenRequests::isolate_next_suspect(const std::function<bool(int)>& is_available) {
  const std::optional<int> chosen = router_.choose({}, is_available);
  if (!chosen) return;
  const RequestId id = suspects_.extract(suspects_.begin()).value();
  for (int replica = 0; replica < std::ssize(replicas_); ++replica) {
    if (replica == *chosen || requests_.at(id).quarantine.concerns_ffn()) requeue_all(replica);
  }
  send_to(*chosen, id);
  isolated_ = id;
}

void OpenRequests::send_to(int replica, RequestId id) {
  Request& request = requests_.at(id);
  replays_ += request.ticket != 0 ? 1 : 0;
  request.replica = replica;
  request.ticket = replicas_[replica].last_sent = ++last_ticket_;
  replicas_[replica].requests[request.ticket] = id;
  ++router_.load(replica).requests;
  router_.record_prefix(replica, {request.request.cache_namespace, request.request.prompt});
  update_load(request, std::ssize(request.request.prompt) + std::ssize(request.progress.reply));
  send_(replica, protocol::Submit{request.ticket, request.request, request.progress, model_digest_});
}

/// `prompt_tokens` are those that must run before its next token.
void OpenRequests::update_load(Request& request, std::int64_t prompt_tokens) {
  // A chat's limit is often the whole context, which says nothing of its length and would hide every prompt.
  constexpr std::int64_t kLongestLikelyReply = 1024;
  const std::int64_t queued =
      prompt_tokens +
      std::min(request.request.max_tokens - std::ssize(request.progress.reply), kLongestLikelyReply);
  router_.load(request.replica).queued_tokens += queued - std::exchange(request.queued_tokens, queued);
}

void OpenRequests::handle(int index, protocol::Updates updates) {
  Replica& replica = replicas_[index];
  replica.last_admitted = updates.last_admitted;
  if (updates.ends_step || updates.goes_idle || !updates.begun.empty()) replica.is_busy = !updates.goes_idle;
  if (updates.ends_step && !updates.is_mid_step) replica.ffn_losses.clear();
  if (updates.ends_step || !updates.begun.empty()) replica.has_older_step = updates.is_mid_step;
  for (const Ticket ticket : updates.begun) {
    if (const auto id = replica.requests.find(ticket); id != replica.requests.end())
      requests_.at(id->second).has_begun = true;
  }
  for (auto& [ticket, update] : updates.requests) {
    if (const auto id = replica.requests.find(ticket); id != replica.requests.end())
      apply_update(id->second, std::move(update));
  }
}

void OpenRequests::apply_update(RequestId id, GenerationUpdate update) {
  Request& request = requests_.at(id);
  protocol::check_update(update, request.request, request.progress, vocab_size_);
  if (update.prefilled_tokens) {
    // After a preemption or a failover the same tokens are computed again, which is no news.
    if (update.prefilled_tokens <= request.prefilled_tokens || !request.progress.reply.empty()) return;
    request.prefilled_tokens = update.prefilled_tokens;
    request.cached_tokens = request.cached_tokens.value_or(update.cached_tokens);
    return deliveries_.push_back(
        {request.listener,
         {.cached_tokens = *request.cached_tokens, .prefilled_tokens = update.prefilled_tokens}});
  }
  request.progress.scored += static_cast<int>(update.prompt.size());
  for (const ScoredToken& token : update.tokens) request.progress.reply.push_back(token.id);
  if (!update.tokens.empty()) update_load(request, 0);
  request.outage_mark = outage_seconds_;
  request.quarantine.record_tokens(std::ssize(update.prompt) + std::ssize(update.tokens));
  if (isolated_ == id && !request.quarantine.needs_isolation()) isolated_.reset();
  request.cached_tokens = request.cached_tokens.value_or(update.cached_tokens);
  update.cached_tokens = *request.cached_tokens;
  update.is_unavailable = false;

  const bool has_finished = update.finish != FinishReason::none;
  deliveries_.push_back({request.listener, std::move(update)});
  if (!has_finished) return;
  unassign(id);
  requests_.erase(id);
}

/// Forgets its replica, without sending a Cancel.
void OpenRequests::unassign(RequestId id) {
  Request& request = requests_.at(id);
  if (request.has_begun)
    router_.record_prefix(request.replica, {request.request.cache_namespace, request.tokens()});
  router_.load(request.replica).queued_tokens -= std::exchange(request.queued_tokens, 0);
  replicas_[request.replica].requests.erase(request.ticket);
  request.replica = kNowhere;
  request.has_begun = false;
  if (isolated_ == id) isolated_.reset();
}

void OpenRequests::withdraw(RequestId id) {
  const Request& request = requests_.at(id);
  if (request.replica == kNowhere) return;
  send_(request.replica, protocol::Cancel{request.ticket});
  unassign(id);
  (request.quarantine.needs_isolation() ? suspects_ : waiting_).insert(id);
}

void OpenRequests::requeue_all(int replica) {
  const auto& placed = replicas_[replica].requests;
  while (!placed.empty()) withdraw(placed.begin()->second);
}

void OpenRequests::lose_replica(int replica) {
  requeue_all(replica);
  replicas_[replica] = {};
  router_.forget_cache(replica);
}

/// Requests that only waited in the replica's queue cannot have crashed it.
std::vector<RequestId> OpenRequests::running_on(int index) const {
  const Replica& replica = replicas_[index];
  std::vector<RequestId> running;
  for (const auto& [ticket, id] : replica.requests) {
    if (requests_.at(id).has_begun || ticket > replica.last_admitted) running.push_back(id);
  }
  return running;
}

bool OpenRequests::blame_for_attention(int replica, const std::string& rank_name) {
  bool has_failed = false;
  for (const RequestId id : running_on(replica)) {
    requests_.at(id).quarantine.record_loss(isolated_ == id);
    has_failed |= fail_if_proven(id, rank_name);
  }
  return has_failed;
}

/// Whether no other step can be sending rows. Those of cancelled requests are still sent until their step
/// ends.
bool OpenRequests::has_ffn_ranks_to_itself(RequestId id) const {
  const Request& request = requests_.at(id);
  return request.quarantine.concerns_ffn() && request.has_begun &&
         !replicas_[request.replica].has_older_step &&
         std::ranges::none_of(replicas_, [&](const Replica& replica) {
           return &replica != &replicas_[request.replica] && replica.may_be_busy();
         });
}

// A replica that has finished all its steps since a loss has got its rows through, so they were not the
// cause.
bool OpenRequests::blame_for_ffn(protocol::RankId rank, const std::string& rank_name,
                                 std::vector<int>& to_restart) {
  bool has_failed = false;
  const bool has_culprit = isolated_ && has_ffn_ranks_to_itself(*isolated_);
  for (int replica = 0; replica < std::ssize(replicas_); ++replica) {
    const std::vector<RequestId> running = running_on(replica);
    if (running.empty() && !replicas_[replica].may_be_busy()) continue;
    const bool is_alone = has_culprit && running.size() == 1 && isolated_ == running.front();
    if (++replicas_[replica].ffn_losses[rank] < Quarantine::kLossesUntilIsolation && !is_alone) continue;
    to_restart.push_back(replica);
    for (const RequestId id : running) {
      requests_.at(id).quarantine.record_ffn_losses(is_alone);
      has_failed |= fail_if_proven(id, rank_name);
    }
  }
  return has_failed;
}

bool OpenRequests::fail_if_proven(RequestId id, const std::string& rank_name) {
  const Request& request = requests_.at(id);
  if (!request.quarantine.is_proven()) return false;
  log::warning("failed a request of {} tokens, as ranks kept dying under it", request.tokens().size());
  fail(id, fmt::format("ranks kept dying while this request ran, even alone; the last was {}", rank_name),
       /*is_unavailable=*/false);
  return true;
}

void OpenRequests::expire(double seconds, const std::function<std::string()>& cause) {
  std::vector<RequestId> overdue;
  for (const auto& [id, request] : requests_) {
    if (outage_seconds_ - request.outage_mark >= seconds) overdue.push_back(id);
  }
  const std::string text = overdue.empty() ? "" : cause();
  for (const RequestId id : overdue) fail(id, text, /*is_unavailable=*/true);
}

void OpenRequests::fail_all(const std::string& cause) {
  while (!requests_.empty()) fail(requests_.begin()->first, cause, /*is_unavailable=*/true);
}

void OpenRequests::fail(RequestId id, std::string cause, bool is_unavailable) {
  deliveries_.push_back(
      {requests_.at(id).listener,
       {.finish = FinishReason::error, .error = std::move(cause), .is_unavailable = is_unavailable}});
  close(id);
}

}  // namespace cleave::control
