#include "ranks/step_runner.hpp"

#include <functional>

#include "base/byte_size.hpp"
#include "ranks/cache_size.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::ranks {

StepRunner::StepRunner(const models::Architecture& architecture, const checkpoint::Checkpoint& checkpoint,
                       Device& device, const protocol::Assignment& assignment, RankProfiler& profiler)
    : peers_(device, {assignment.shard, assignment.settings.tensor_parallel_size}),
      profiler_(profiler),
      shape_(architecture.shape(peers_.shard().count)),
      cache_size_(size_cache(device, shape_, assignment.settings)),
      context_{device,
               {device, shape_.cache, assignment.settings.numerics.dtype, cache_size_.pages,
                cache_size_.state_slots}},
      model_(architecture.load_model({checkpoint, device, assignment.settings.numerics, peers_.shard()})),
      placement_(assignment.placement),
      local_experts_(placement_, placement_.attention_holder(),
                     std::bind_front(&models::Architecture::load_expert, &architecture,
                                     layers::WeightLoader{checkpoint, device, assignment.settings.numerics}),
                     assignment.settings.resident_slots),
      residents_(shape_.layers, assignment.settings.resident_slots, local_experts_),
      experts_(device, placement_, local_experts_,
               protocol::wire_format(assignment.settings.numerics, shape_.hidden_size), &residents_) {
  const protocol::Settings& settings = assignment.settings;
  const int tokens = ceil_div(settings.batch.tokens, std::max(settings.ubatches, 1));
  device.dry_run([&] { dry_run(std::min(tokens, cache_size_.max_model_len)); });
}

/// Warm-up: runs the longest micro-batch that there can be, without the exchange.
void StepRunner::dry_run(int tokens) {
  Device& device = context_.device;
  layers::MicroBatch& ubatch = ubatches_.emplace_back();
  const cache::SequenceBlocks blocks{std::vector<int>(ceil_div(tokens, shape_.cache.page_tokens))};
  ubatch.append(std::vector<TokenId>(tokens), 0, blocks, tokens);
  ubatch.assign_to_shards(peers_.shard());
  model_->embed(context_, ubatch);
  for (int layer = 0; layer < placement_.layers(); ++layer) {
    model_->prepare(context_, layer, ubatch);
    if (ubatch.is_sharded()) ubatch.gathered.reshape(device, tokens, shape_.hidden_size);
    model_->attend(context_, layer, ubatch);
    if (ubatch.is_sharded())
      context_.all_heads.reshape(device, ubatch.own_rows(), context_.own_heads.cols * peers_.shard().count);
    model_->route(context_, layer, ubatch);
    experts_.run_on_device({layer, ubatch.normed, ubatch.routes.get(), ubatch.update});
  }
  ubatch.clear();
}

void StepRunner::report_metrics(protocol::Status& status) {
  status.failovers = experts_.take_failovers();
  status.activity.resident_routes = residents_.take_served_routes();
}

void StepRunner::attach(const protocol::Connect& link_info, std::shared_ptr<transport::Link> link) {
  if (link_info.peer_role == protocol::Role::ffn)
    return experts_.connect(link_info.peer_partition, std::move(link));
  peers_.connect(link_info.peer_shard, std::move(link));
}

void StepRunner::start(protocol::StepPlan plan) {
  context_.device.finish();  // a step without outputs has not been waited for
  plan_ = std::move(plan);
  ubatches_.resize(std::max(ubatches_.size(), plan_.ubatches.size()));
  for (std::size_t index = 0; index < plan_.ubatches.size(); ++index) {
    layers::MicroBatch& ubatch = ubatches_[index];
    ubatch.clear();
    for (const auto& [tokens, first_position, outputs, blocks] : plan_.ubatches[index]) {
      if (blocks.resumes_from && blocks.state_slot)
        context_.cache.copy_state(context_.device, *blocks.resumes_from, *blocks.state_slot);
      ubatch.append(tokens, first_position, blocks, outputs);
    }
    ubatch.assign_to_shards(peers_.shard());
  }
  pipeline_.emplace(*model_, placement_.layers(), context_, experts_, peers_, profiler_, ubatches());
}

bool StepRunner::advance() {
  if (!pipeline_) {
    experts_.combine_recv();  // no reply is due, but this releases lost links
    return peers_.advance();
  }
  const bool progressed = pipeline_->advance();
  if (pipeline_->is_done()) pipeline_.reset();
  return progressed;
}

std::int64_t peer_window_bytes(const models::ModelShape& shape) {
  return transport::window_bytes_for(
      std::max(kMiB, row_bytes(DType::float32, std::max(shape.hidden_size, shape.head_cols))));
}

}  // namespace cleave::ranks
