#include "cluster/cluster.hpp"

#include <algorithm>

#include <poll.h>

#include "base/host.hpp"
#include "base/timing.hpp"

namespace cleave {

Cluster::~Cluster() {
  stop();
  if (supervisor_.joinable()) supervisor_.join();
}

void Cluster::stop() {
  stopping_.signal();
  std::unique_lock lock(mutex_);
  if (!supervisor_.joinable()) state_ = State::stopped;  // never started
  state_changed_.wait(lock, [this] { return has_ended(); });
}

void Cluster::start() {
  const std::lock_guard lock(mutex_);
  if (has_ended()) return;
  ranks_ = start_ranks(plan_);
  supervisor_ = std::thread([this] { supervise(); });
}

bool Cluster::wait_until_ready() {
  std::unique_lock lock(mutex_);
  state_changed_.wait(lock, [this] { return state_ != State::loading; });
  if (state_ == State::failed) throw Error("{}", cause_of_end_);
  return state_ == State::ready;
}

void Cluster::wait_until_stopped() {
  std::unique_lock lock(mutex_);
  state_changed_.wait(lock, [this] { return has_ended(); });
  if (state_ == State::failed) throw Error("{}", cause_of_end_);
}

protocol::CacheSize Cluster::cache_size() const {
  const std::lock_guard lock(mutex_);
  return attention_rank(0).ready.value_or(protocol::Ready{}).cache;
}

bool Cluster::is_ready() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::ready;
}

std::vector<RankStatus> Cluster::ranks() const {
  const std::lock_guard lock(mutex_);
  std::vector<RankStatus> statuses;
  for (const auto& rank : ranks_) {
    const protocol::Ready ready = rank->ready.value_or(protocol::Ready{});
    const char* state = rank->ready ? "ready" : "loading";
    statuses.push_back({rank->role, rank->index, host_name(), rank->process.pid(),
                        has_ended() ? "failed" : state, ready.transports, rank->threads, ready.device});
    if (rank->role == "attention") {
      statuses.back().requests = requests_.load(rank->index).requests;
      statuses.back().queued_tokens = requests_.load(rank->index).queued_tokens;
    }
  }
  std::ranges::sort(statuses, {},
                    [](const RankStatus& status) { return std::tie(status.role, status.index); });
  return statuses;
}

RequestId Cluster::submit(const GenerationRequest& request, Listener listener) {
  std::unique_lock lock(mutex_);
  const RequestId id = ++last_id_;
  if (state_ == State::ready) {
    const int replica = requests_.open(id, request, std::move(listener));
    lock.unlock();
    attention_rank(replica).link.send(protocol::encode(protocol::Submit{id, request}));
  } else {
    const std::string cause = state_ == State::loading ? "the ranks are still loading" : cause_of_end_;
    lock.unlock();
    listener({.finish = FinishReason::error, .error = cause});
  }
  return id;
}

void Cluster::cancel(RequestId id) {
  std::unique_lock lock(mutex_);
  const std::optional<int> replica = requests_.close(id);
  lock.unlock();
  if (replica) attention_rank(*replica).link.send(protocol::encode(protocol::Cancel{id}));
}

void Cluster::supervise() {
  State outcome = State::stopped;
  std::string cause = "the server is shutting down";
  try {
    watch_ranks();
  } catch (const std::exception& error) {
    outcome = State::failed;
    cause = describe_failure(error);
  }
  for (const auto& rank : ranks_) rank->process.end();

  std::unique_lock lock(mutex_);
  state_ = outcome;
  cause_of_end_ = cause;
  const auto listeners = requests_.close_all();
  lock.unlock();
  for (const auto& listener : listeners) (*listener)({.finish = FinishReason::error, .error = cause});
  state_changed_.notify_all();
}

/// Returns when asked to stop, and throws at the first failure.
void Cluster::watch_ranks() {
  const double tick_seconds = heartbeat_seconds(plan_);
  std::vector<pollfd> watched = {{stopping_.descriptor(), POLLIN, 0}};
  for (const auto& rank : ranks_) watched.push_back({rank->link.descriptor(), POLLIN, 0});

  double seconds_since_start = 0;
  while (true) {
    const Clock::time_point before = Clock::now();
    ::poll(watched.data(), watched.size(), static_cast<int>(tick_seconds * 1000) + 1);
    if (watched.front().revents != 0) return;
    // Time in which we were suspended ourselves, as by Ctrl-Z, is not held against the ranks.
    const double seconds = std::min(microseconds_since(before) / 1e6, tick_seconds);
    seconds_since_start += seconds;
    // FFN ranks come first, so that a death is reported ahead of the attention rank's complaint about it.
    for (const auto& rank : ranks_) {
      rank->silent_seconds += seconds;
      read_reports(*rank);
      check_patience(*rank, seconds_since_start);
    }
  }
}

void Cluster::read_reports(LocalRank& rank) {
  while (const std::optional<std::string> message = rank.link.receive()) {
    rank.silent_seconds = 0;
    protocol::Report report = protocol::decode_report(*message);
    if (auto* failure = std::get_if<protocol::Failure>(&report))
      throw Error("{}: {}", rank.name(), failure->cause);
    if (auto* ready = std::get_if<protocol::Ready>(&report)) mark_ready(rank, std::move(*ready));
    if (auto* updates = std::get_if<protocol::Updates>(&report)) {
      for (auto& [id, update] : updates->requests) deliver(id, std::move(update));
    }
  }
  if (rank.link.is_closed())
    throw Error("{} (pid {}) {}", rank.name(), rank.process.pid(), rank.process.end());
}

void Cluster::check_patience(const LocalRank& rank, double seconds_since_start) const {
  if (rank.ready && rank.silent_seconds > plan_.rank_timeout_seconds) {
    throw Error("{} (pid {}) has been silent for {} s, the --rank-timeout", rank.name(), rank.process.pid(),
                plan_.rank_timeout_seconds);
  }
  if (!rank.ready && seconds_since_start > plan_.startup_timeout_seconds) {
    throw Error("{} (pid {}) is not ready after {} s, the --startup-timeout", rank.name(), rank.process.pid(),
                plan_.startup_timeout_seconds);
  }
}

void Cluster::mark_ready(LocalRank& rank, protocol::Ready ready) {
  const std::lock_guard lock(mutex_);
  rank.ready = std::move(ready);
  if (std::ranges::all_of(ranks_, [](const auto& each) { return each->ready.has_value(); })) {
    state_ = State::ready;
    state_changed_.notify_all();
  }
}

void Cluster::deliver(RequestId id, GenerationUpdate update) {
  std::unique_lock lock(mutex_);
  const OpenRequests::Listener listener = requests_.advance(id, update);
  lock.unlock();
  if (listener) (*listener)(std::move(update));
}

}  // namespace cleave
