#include "cuda/graph.hpp"

#include <algorithm>
#include <exception>

#include "cuda/status.hpp"

namespace cleave::cuda {

bool GraphCache::replay(const Batch& batch, cudaStream_t stream, const std::function<void()>& enqueue) {
  constexpr std::size_t kMinLaunches = 3;  // fewer start no sooner as a graph
  if (batch.size() < kMinLaunches) return false;
  if (launches_ > kMaxLaunches) evict();
  const auto [place, is_new] = entries_.try_emplace(batch);
  launches_ += is_new ? batch.size() : 0;
  Entry& entry = place->second;
  entry.last_use = ++uses_;
  if (entry.eager_runs < kEagerRuns) {
    ++entry.eager_runs;
    return false;
  }
  if (!entry.graph) entry.graph = capture(stream, enqueue);
  check(cudaGraphLaunch(entry.graph.get(), stream), "start a graph");
  ++replays_;
  return true;
}

GraphCache::Graph GraphCache::capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  // Other threads may go on waiting for their own CUDA streams.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();  // the capture must end all the same
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const std::unique_ptr<std::remove_pointer_t<cudaGraph_t>, cudaError_t (*)(cudaGraph_t)> graph(
      captured, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(status, "capture a graph");

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0), "prepare a graph");
  return {executable, cudaGraphExecDestroy};
}

/// Forgets the half that was used least recently. CUDA keeps a graph until it has run.
void GraphCache::evict() {
  std::vector<std::int64_t> uses;
  uses.reserve(entries_.size());
  for (const auto& [batch, entry] : entries_) uses.push_back(entry.last_use);
  const auto middle = uses.begin() + std::ssize(uses) / 2;
  std::ranges::nth_element(uses, middle);
  std::erase_if(entries_, [&](const auto& each) {
    const bool is_old = each.second.last_use <= *middle;
    launches_ -= is_old ? each.first.size() : 0;
    return is_old;
  });
}

}  // namespace cleave::cuda
