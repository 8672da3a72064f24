#include "ranks/expert_store.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "ranks/io_thread.hpp"

namespace cleave::ranks {

ExpertStore::ExpertStore(placement::Placement placement, int partition,
                         const std::function<Expert(int, int)>& load, ExpertLoader* loader)
    : placement_(std::move(placement)),
      partition_(partition),
      experts_(placement_, partition, load),
      loader_(loader),
      drop_layer_(placement_.layers()),
      load_layer_(placement_.layers()) {}

void ExpertStore::follow(placement::Placement placement, std::optional<int> partition) {
  if (!placement.succeeds(placement_)) throw Error("the front end's placement is for another model");
  placement_ = std::move(placement);
  partition_ = partition.value_or(partition_);
  // A new front end that gives it an empty partition is about to give it a share, likely the one that it has.
  const bool is_empty = std::ranges::none_of(placement_.holder_sets(), [this](const auto& set) {
    return std::ranges::count(set.first, partition_) > 0;
  });
  drop_layer_ = partition && is_empty ? placement_.layers() : 0;
  load_layer_ = 0;
  is_batch_stale_ = true;
  failure_.clear();
}

bool ExpertStore::advance(const IsInUse& is_in_use) {
  if (is_settled() || (batch_.valid() && !is_ready(batch_))) return false;
  if (batch_.valid()) {
    finish_load();
  } else if (drop_layer_ < placement_.layers()) {
    if (is_in_use(drop_layer_)) return false;
    drop(drop_layer_++);
  } else {
    begin_load(load_layer_);
  }
  if (is_settled() && loader_ != nullptr) loader_->close();
  return true;
}

void ExpertStore::drop(int layer) {
  for (int expert = 0; expert < placement_.originals(layer); ++expert) {
    if (!serves(layer, expert)) experts_.put(layer, expert, {});
  }
  for (LaterLoad& load : later_loads_) {
    if (load.layer == layer) std::erase_if(load.experts, [&](int expert) { return !serves(layer, expert); });
  }
  std::erase_if(later_loads_, [](const LaterLoad& load) { return load.experts.empty(); });
}

/// Goes on to the next layer if this one lacks nothing.
void ExpertStore::begin_load(int layer) {
  loading_ = {layer};
  for (int expert = 0; expert < placement_.originals(layer); ++expert) {
    if (placement_.holds(partition_, layer, expert) && !experts_.has(layer, expert))
      loading_.experts.push_back(expert);
  }
  if (loading_.experts.empty()) {
    ++load_layer_;
    return;
  }
  if (loader_ == nullptr) throw Error("the front end moved experts to a rank that cannot load them");
  batch_ = loader_->load(layer, loading_.experts);
  is_batch_stale_ = false;
}

void ExpertStore::finish_load() {
  try {
    ExpertLoader::Batch batch = std::exchange(batch_, {}).get();
    for (std::size_t index = 0; const int expert : loading_.experts)
      experts_.put(loading_.layer, expert, std::move(batch.experts[index++]));
    loading_.reads = std::move(batch.reads);
    later_loads_.push_back(std::exchange(loading_, {}));
  } catch (const std::exception& error) {
    if (is_batch_stale_) return;
    failure_ = describe_failure(error);
    load_layer_ = placement_.layers();
  }
}

Reads ExpertStore::later_reads() const {
  Reads all;
  for (const LaterLoad& load : later_loads_) {
    std::ranges::copy(load.reads.weights, std::back_inserter(all.weights));
    std::ranges::copy(load.reads.changed_shards, std::back_inserter(all.changed_shards));
  }
  return all;
}

}  // namespace cleave::ranks
