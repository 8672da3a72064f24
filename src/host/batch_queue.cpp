#include "host/batch_queue.hpp"

#include <iterator>
#include <span>

#include "base/arithmetic.hpp"

namespace cleave::host {
namespace {

constexpr std::size_t kBytesPerRelease = 1 << 20;

}  // namespace

void BatchQueue::add(RequestId first, std::vector<Engine::Submission> batch) {
  for (RequestId id = first; Engine::Submission & submission : batch) {
    batches_[first].held.emplace(id++, std::move(submission));
    ++batches_[first].size;
    ++held_count_;
  }
}

void BatchQueue::remove(RequestId id) {
  if (const auto released = released_.extract(id)) {
    if (const auto batch = batches_.find(released.mapped()); batch != batches_.end())
      --batch->second.released;
  } else if (const auto after = batches_.upper_bound(id); after != batches_.begin()) {
    const auto batch = std::prev(after);
    held_count_ -= static_cast<int>(batch->second.held.erase(id));
    if (batch->second.held.empty()) batches_.erase(batch);
  }
}

bool BatchQueue::may_release(const Batch& batch) const {
  // Every batch has a share of the replicas' queues, so that single requests cannot starve it.
  if (batch.released < ceil_div(places_, std::int64_t{8})) return true;
  // One that cannot run all at once anyway leaves a few places free for newcomers.
  const std::int64_t spare = batch.size > places_ ? ceil_div(places_, std::int64_t{32}) : 0;
  return std::ssize(released_) < places_ - spare;
}

BatchQueue::Released BatchQueue::release() {
  Released requests;
  for (std::size_t bytes = 0; bytes < kBytesPerRelease;) {
    auto next = batches_.end();  // the oldest of those that have the fewest places
    for (auto each = batches_.begin(); each != batches_.end(); ++each) {
      const bool has_fewer = next == batches_.end() || each->second.released < next->second.released;
      if (has_fewer && may_release(each->second)) next = each;
    }
    if (next == batches_.end()) break;

    auto& [first, batch] = *next;
    auto node = batch.held.extract(batch.held.begin());
    const GenerationRequest& request = node.mapped().request;
    bytes += std::span(request.prompt).size_bytes() + request.grammar.size() +
             std::span(request.sampling.logit_bias).size_bytes() +
             std::span(request.stop_tokens).size_bytes();
    released_.emplace(node.key(), first);
    requests.emplace_back(node.key(), std::move(node.mapped()));
    ++batch.released;
    --held_count_;
    if (batch.held.empty()) batches_.erase(next);
  }
  return requests;
}

BatchQueue::Released BatchQueue::take_all() {
  Released requests;
  for (auto& [first, batch] : std::exchange(batches_, {})) {
    for (auto& [id, submission] : batch.held) requests.emplace_back(id, std::move(submission));
  }
  held_count_ = 0;
  return requests;
}

}  // namespace cleave::host
