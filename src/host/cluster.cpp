#include "host/cluster.hpp"

#include "base/log.hpp"
#include "host/control_loop.hpp"

namespace cleave::host {

Cluster::Cluster(planning::ClusterPlan plan, const protocol::InstructionSets& instruction_sets)
    : plan_(std::move(plan)),
      loop_(std::make_unique<ControlLoop>(plan_, instruction_sets)),
      queue_(std::int64_t{plan_.replicas} * plan_.settings.batch.sequences) {}

Cluster::~Cluster() {
  stop();
  if (thread_.joinable()) thread_.join();
}

void Cluster::start() {
  const std::lock_guard lock(mutex_);
  if (!has_ended()) thread_ = std::thread([this] { run_event_loop(); });
}

void Cluster::drain() {
  std::unique_lock lock(mutex_);
  if (state_ == State::loading) {
    lock.unlock();
    stop();
  } else if (state_ == State::serving) {
    if (has_requests()) log::info("finishing the open requests; another signal ends them");
    if (loop_->coordinator().is_saving())
      log::info("saving the prefix cache; another signal cuts that short");
    state_ = State::draining;
    loop_->coordinator().drain();
    wakeup_.signal();
  }
}

void Cluster::stop() {
  std::unique_lock lock(mutex_);
  if (!has_ended()) state_ = thread_.joinable() ? State::stopping : State::stopped;
  wakeup_.signal();
  state_changed_.wait(lock, [this] { return has_ended(); });
}

bool Cluster::wait_until_ready() {
  std::unique_lock lock(mutex_);
  state_changed_.wait(lock, [this] { return has_ended() || loop_->coordinator().has_started(); });
  if (state_ == State::failed) throw Error("{}", stop_reason_);
  return !has_ended();
}

void Cluster::wait_until_stopped() {
  std::unique_lock lock(mutex_);
  state_changed_.wait(lock, [this] { return has_ended(); });
  if (state_ == State::failed) throw Error("{}", stop_reason_);
}

protocol::CacheSize Cluster::cache_size() const {
  const std::lock_guard lock(mutex_);
  return loop_->coordinator().cache_size();
}

bool Cluster::is_ready() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::serving && loop_->coordinator().is_ready();
}

bool Cluster::takes_requests() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::serving;
}

std::string Cluster::awaited() const {
  const std::lock_guard lock(mutex_);
  if (state_ == State::draining) return "the open requests to end, as the server is shutting down";
  return state_ == State::loading || state_ == State::serving ? loop_->coordinator().awaited() : "";
}

std::vector<RankStatus> Cluster::ranks() const {
  const std::lock_guard lock(mutex_);
  std::vector<RankStatus> statuses = loop_->coordinator().ranks();
  for (RankStatus& status : statuses) {
    if (state_ == State::draining && status.state == "ready") status.state = "draining";
    if (has_ended()) status.state = "failed";
  }
  return statuses;
}

EngineStats Cluster::stats() const {
  const std::lock_guard lock(mutex_);
  EngineStats stats = loop_->coordinator().stats();
  stats.unplaced_requests += queue_.held();
  return stats;
}

RequestId Cluster::submit(const GenerationRequest& request, Listener listener) {
  return submit_batch({{request, std::move(listener)}}).front();
}

std::vector<RequestId> Cluster::submit_batch(std::vector<Submission> batch) {
  std::unique_lock lock(mutex_);
  const RequestId first = last_id_ + 1;
  std::vector<RequestId> ids(batch.size());
  for (RequestId& id : ids) id = ++last_id_;
  // While draining, the API refuses new requests, so one that gets here was accepted just before.
  if (state_ == State::serving || state_ == State::draining) {
    queue_.add(first, std::move(batch));
    wakeup_.signal();
  } else {
    const std::string cause = state_ == State::loading ? "the ranks are still loading" : stop_reason_;
    lock.unlock();
    for (const Submission& each : batch)
      each.listener({.finish = FinishReason::error, .error = cause, .is_unavailable = true});
  }
  return ids;
}

void Cluster::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  queue_.remove(id);
  loop_->coordinator().requests().close(id);
  wakeup_.signal();
}

void Cluster::run_event_loop() {
  std::string failure;
  try {
    while (tick()) {
      deliver_updates();
      if (loop_->wait(wakeup_.descriptor())) wakeup_.clear();
    }
  } catch (const std::exception& error) {
    failure = describe_failure(error);
  }

  std::unique_lock lock(mutex_);
  state_ = State::stopping;
  if (!failure.empty()) stop_reason_ = failure;
  open(queue_.take_all());
  loop_->coordinator().requests().fail_all(stop_reason_);
  lock.unlock();
  deliver_updates();
  lock.lock();
  loop_->shut_down(failure);
  state_ = failure.empty() ? State::stopped : State::failed;
  state_changed_.notify_all();
}

bool Cluster::tick() {
  const std::lock_guard lock(mutex_);
  if (state_ == State::stopping) return false;
  open(queue_.release());
  loop_->tick();
  if (state_ == State::loading && loop_->coordinator().has_started()) {
    state_ = State::serving;
    state_changed_.notify_all();
  }
  return state_ != State::draining || has_requests() || loop_->coordinator().is_saving();
}

void Cluster::open(BatchQueue::Released requests) {
  if (!requests.empty() && queue_.held() > 0) wakeup_.signal();  // there may be more to release
  for (auto& released : requests) {
    const RequestId id = released.first;
    Submission& submission = released.second;
    auto listener = [this, id, inner = std::move(submission.listener)](GenerationUpdate update) {
      if (update.finish != FinishReason::none) {
        const std::lock_guard lock(mutex_);
        queue_.remove(id);
        if (queue_.held() > 0) wakeup_.signal();
      }
      inner(std::move(update));
    };
    loop_->coordinator().requests().open(id, std::move(submission.request), std::move(listener));
  }
}

bool Cluster::has_requests() const { return queue_.held() > 0 || !loop_->coordinator().requests().empty(); }

/// Calls the listeners without the lock, as they may call back into the cluster.
void Cluster::deliver_updates() {
  std::unique_lock lock(mutex_);
  std::vector<control::OpenRequests::Delivery> deliveries = loop_->coordinator().requests().take_deliveries();
  lock.unlock();
  for (auto& [listener, update] : deliveries) (*listener)(std::move(update));
}

}  // namespace cleave::host
