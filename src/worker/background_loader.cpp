#include "worker/background_loader.hpp"

#include <sys/resource.h>
#include <unistd.h>

namespace cleave::worker {

ranks::Reads take_reads(const OpenModel& model, const protocol::ModelSource& source) {
  ranks::Reads reads{model.hash_reads()};
  for (const checkpoint::ShardHashes& shard : reads.weights) {
    if (!source.is_pinned(shard.file, model.stamp_at_opening(shard.file)))
      reads.changed_shards.push_back(shard.file);
  }
  return reads;
}

std::future<BackgroundLoader::Batch> BackgroundLoader::load(int layer, std::vector<int> experts) {
  return thread_.post([this, layer, experts = std::move(experts)] {
    try {
      return read(layer, experts);
    } catch (...) {
      model_.reset();  // it has hashed a part of the batch
      throw;
    }
  });
}

void BackgroundLoader::close() {
  thread_.post([this] {
    model_.reset();
    device_.reset();
  });
}

BackgroundLoader::Batch BackgroundLoader::read(int layer, const std::vector<int>& experts) {
  if (!device_) {
    // The Device's threads inherit this, and get a quarter of the cores that serving wants too.
    constexpr int kNiceness = 5;
    ::setpriority(PRIO_PROCESS, ::gettid(), ::getpriority(PRIO_PROCESS, ::getpid()) + kNiceness);
    device_ = open_hardware_(assignment_).device;
  }
  const OpenModel& model = model_ ? *model_ : model_.emplace(assignment_.settings);
  const auto load_all = [&](const layers::WeightLoader& loader) {
    std::vector<Expert> loaded;
    loaded.reserve(experts.size());
    for (const int expert : experts)
      loaded.push_back(model.architecture().load_expert(loader, layer, expert));
    return loaded;
  };
  const layers::Numerics numerics = assignment_.settings.numerics;
  model.fetch(load_all, numerics);
  Batch batch;
  device_->pack_together([&] { batch.experts = load_all({model.checkpoint(), *device_, numerics}); });
  batch.reads = take_reads(model, assignment_.settings.model);
  return batch;
}

}  // namespace cleave::worker
