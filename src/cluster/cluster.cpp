#include "cluster/cluster.hpp"

#include "cluster/supervisor.hpp"

namespace cleave {

Cluster::Cluster(ClusterPlan plan, const protocol::Kernels& kernels)
    : plan_(std::move(plan)),
      supervisor_(std::make_unique<Supervisor>(plan_, kernels)),
      requests_(plan_.replicas) {
  publish_roster();
}

Cluster::~Cluster() {
  stop();
  if (thread_.joinable()) thread_.join();
}

void Cluster::stop() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  errand_.signal();
  state_changed_.notify_all();
  if (!thread_.joinable()) state_ = State::stopped;  // never started
  state_changed_.wait(lock, [this] { return has_ended(); });
}

void Cluster::start() {
  const std::lock_guard lock(mutex_);
  if (!has_ended()) thread_ = std::thread([this] { supervise(); });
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
  return cache_size_;
}

bool Cluster::is_ready() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::ready;
}

std::string Cluster::awaited() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::loading ? awaited_ : "";
}

std::vector<RankStatus> Cluster::ranks() const {
  const std::lock_guard lock(mutex_);
  const int shards = plan_.settings.tensor_parallel_size;
  std::vector<RankStatus> statuses = statuses_;
  for (RankStatus& status : statuses) {
    if (has_ended()) status.state = "failed";
    if (status.role != "attention") continue;
    status.replica = status.index / shards;
    status.requests = requests_.load(status.replica).requests;
    status.queued_tokens = requests_.load(status.replica).queued_tokens;
  }
  return statuses;
}

RequestId Cluster::submit(const GenerationRequest& request, Listener listener) {
  std::unique_lock lock(mutex_);
  const RequestId id = ++last_id_;
  if (state_ == State::ready) {
    commands_.emplace_back(requests_.open(id, request, std::move(listener)), protocol::Submit{id, request});
    errand_.signal();
  } else {
    const std::string cause = state_ == State::loading ? "the ranks are still loading" : cause_of_end_;
    lock.unlock();
    listener({.finish = FinishReason::error, .error = cause});
  }
  return id;
}

void Cluster::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (const std::optional<int> replica = requests_.close(id)) {
    commands_.emplace_back(*replica, protocol::Cancel{id});
    errand_.signal();
  }
}

void Cluster::supervise() {
  std::string failure;
  try {
    while (send_commands()) {
      Supervisor::News news = supervisor_->step();
      if (news.roster_changed) publish_roster();
      for (protocol::Updates& updates : news.updates) {
        for (auto& [id, update] : updates.requests) deliver(id, std::move(update));
      }
      if (supervisor_->wait(errand_.descriptor())) errand_.clear();
    }
  } catch (const std::exception& error) {
    if (!is_about_to_stop()) failure = describe_failure(error);
  }
  supervisor_->dismiss(failure);

  const std::string cause = failure.empty() ? "the server is shutting down" : failure;
  std::unique_lock lock(mutex_);
  state_ = failure.empty() ? State::stopped : State::failed;
  cause_of_end_ = cause;
  const auto listeners = requests_.close_all();
  lock.unlock();
  for (const auto& listener : listeners) (*listener)({.finish = FinishReason::error, .error = cause});
  state_changed_.notify_all();
}

/// A signal to a whole job, as from a service manager, may reach a rank a moment before it reaches us.
bool Cluster::is_about_to_stop() {
  std::unique_lock lock(mutex_);
  return state_changed_.wait_for(lock, std::chrono::milliseconds(100), [this] { return is_stopping_; });
}

/// False if it is time to stop.
bool Cluster::send_commands() {
  std::unique_lock lock(mutex_);
  if (is_stopping_) return false;
  const auto commands = std::exchange(commands_, {});
  lock.unlock();
  for (const auto& [replica, command] : commands)
    supervisor_->send(supervisor_->roster().leader_of(replica), command);
  return true;
}

void Cluster::publish_roster() {
  const Roster& roster = supervisor_->roster();
  const std::lock_guard lock(mutex_);
  statuses_ = roster.statuses();
  awaited_ = roster.awaited();
  if (!roster.is_ready()) return;
  cache_size_ = roster.seats[roster.leader_of(0)].ready.value_or(protocol::Ready{}).cache;
  state_ = State::ready;
  state_changed_.notify_all();
}

void Cluster::deliver(RequestId id, GenerationUpdate update) {
  std::unique_lock lock(mutex_);
  const OpenRequests::Listener listener = requests_.advance(id, update);
  lock.unlock();
  if (listener) (*listener)(std::move(update));
}

}  // namespace cleave
