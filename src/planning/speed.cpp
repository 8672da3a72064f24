#include "planning/speed.hpp"

#include <cmath>
#include <map>
#include <ranges>

#include "scheduler/micro_batching.hpp"

namespace cleave::planning {
namespace {

constexpr double kGatheredValueBytes = sizeof(float);
/// For rows to leave a GPU and come back. Nobody has measured it.
constexpr double kGpuHandOverSeconds = 30e-6;

using SiteTimes = std::map<int, Time>;

Time longest(const SiteTimes& times) {
  return std::ranges::max(times | std::views::values, {}, &Time::seconds);
}

/// A matmul of so many rows. `role` says whose weights these are. A CPU's cores are busy while they read and
/// decode weights, and so each row after the first adds its arithmetic.
Time work_time(const Site& site, protocol::Role role, const WeightCost& weights, double rows) {
  const bool is_ffn = role == protocol::Role::ffn;
  const Roofline& roofline = is_ffn ? site.experts : site.attention;
  const Time read{is_ffn ? Limit::expert_memory : Limit::attention_memory,
                  weights.bytes / roofline.bytes_per_second};
  const Time row{is_ffn ? Limit::expert_arithmetic : Limit::attention_arithmetic,
                 2 * weights.parameters / (roofline.teraflops * 1e12)};
  const double hidden_rows = site.is_gpu ? rows : std::min(rows, 1.0);
  return longer(read, hidden_rows * row) + (rows - hidden_rows) * row;
}

/// Times the all-gathers among the shards of one replica. Those within a machine's RAM count as free.
class GatherTimer {
 public:
  GatherTimer(const Layout& layout, const Network& network, int replica)
      : layout_(layout), bytes_per_second_(network.bytes_per_second) {
    for (int shard = 0; shard < layout.shards(); ++shard)
      shards_on_[layout.arrangement().attention_machines[replica * layout.shards() + shard]].push_back(shard);
    if (layout.shards() > 1 && layout.options().is_on_gpu(protocol::Role::attention))
      latency_seconds_ = kGpuHandOverSeconds;
    if (shards_on_.size() == 1) return;
    // A shard sends to its peers one after another, and hands each one's slot back. One such send is part of
    // the link's latency.
    const int sends = 2 * (layout.shards() - 1) - 1;
    latency_seconds_ += (network.round_trip_microseconds / 2 + sends * network.send_microseconds) * 1e-6;
    output_copies_ = copies_on_busiest_link(&ShardWork::share);
    head_copies_ = copies_on_busiest_link(&ShardWork::head_share);
  }

  int machines() const { return static_cast<int>(shards_on_.size()); }
  bool has_shard_on(int machine) const { return shards_on_.contains(machine); }
  Time latency() const { return {Limit::link_latency, latency_seconds_}; }
  /// `bytes` is the size of the whole result, which the shards divide by outputs or by heads.
  Time of_outputs(double bytes) const {
    return bytes > 0 ? latency() + transfer(output_copies_ * bytes) : Time{};
  }
  Time of_heads(double bytes) const { return latency() + transfer(head_copies_ * bytes); }
  Time onto_leader(double bytes) const {
    return latency() + transfer(machines() > 1 ? (1 - layout_.work_of(0).share) * bytes : 0);
  }
  Time transfer(double bytes) const { return {Limit::link_bandwidth, bytes / bytes_per_second_}; }

 private:
  double copies_on_busiest_link(double ShardWork::* part) const {
    double most = 0;
    for (const std::vector<int>& shards : shards_on_ | std::views::values) {
      double own = 0;
      for (const int shard : shards) own += layout_.work_of(shard).*part;
      const auto here = static_cast<double>(shards.size());
      most = std::max({most, own * (layout_.shards() - here), (1 - own) * here});
    }
    return most;
  }

  const Layout& layout_;
  double bytes_per_second_;
  std::map<int, std::vector<int>> shards_on_;  // by machine
  double latency_seconds_ = 0;
  double output_copies_ = 0, head_copies_ = 0;
};

/// Times one micro-batch of one replica.
class MicroBatchTimer {
 public:
  MicroBatchTimer(const Layout& layout, const Network& network, const Step& step, int ubatches, int replica)
      : layout_(layout),
        model_(layout.model()),
        network_(network),
        gathers_(layout, network, replica),
        first_rank_(replica * layout.shards()),
        position_(step.position),
        tokens_(1.0 * step.tokens / ubatches),
        sequences_(std::max(1.0, 1.0 * step.sequences / ubatches)),
        mean_tokens_(tokens_ - 1.0 * (step.tokens - step.sequences) / ubatches / layout.layers()) {
    // Shards meet between these two kinds of work, so each kind waits for its own slowest.
    SiteTimes of_outputs, of_heads;
    for (int shard = 0; shard < layout.shards(); ++shard) {
      const int site = layout.attention_site(first_rank_ + shard);
      of_outputs[site] += output_time(layout.sites()[site], layout.work_of(shard));
      of_heads[site] += head_time(layout.sites()[site], layout.work_of(shard));
    }
    attention_ = longest(of_outputs) + longest(of_heads) + gather_time();
    for (const auto& [site, time] : of_outputs) site_loads_[site] = time + of_heads[site];
  }

  /// What the shards are busy with, or wait for each other for, before any expert.
  Time attention() const { return attention_; }

  /// From its first layer to its last, if it never has to queue.
  Time latency() const {
    Time time = attention_;
    for (int layer = 0; layer < layout_.layers(); ++layer) time += layer_time(layer);
    for (int rank = 0; rank < layout_.ffn_ranks(); ++rank)
      time += dispatch_time(remote_traffic(rank).total() / gathers_.machines());
    return time;
  }

  /// Adds how long it occupies each site, and each machine's link in and out.
  void add_loads(SiteTimes& sites, SiteTimes& links) const {
    for (const auto& [site, time] : site_loads_) sites[site] += time;
    for (int layer = 0; layer < layout_.layers(); ++layer) {
      for (const auto& [site, work] : expert_work(layer)) sites[site] += work.mean(chance_in(layer));
    }
    const auto add_traffic = [&](int machine, double in, double out) {
      links[2 * machine] += dispatch_time(in);
      links[2 * machine + 1] += dispatch_time(out);
    };
    const Arrangement& arrangement = layout_.arrangement();
    for (int rank = 0; rank < layout_.ffn_ranks(); ++rank) {
      const auto [dispatch, combine] = remote_traffic(rank);
      add_traffic(arrangement.ffn_machines[rank], dispatch, combine);
      for (const int machine :
           std::span(arrangement.attention_machines).subspan(first_rank_, layout_.shards()))
        add_traffic(machine, combine / layout_.shards(), dispatch / layout_.shards());
    }
  }

 private:
  /// In the last layer, only the tokens whose logits are wanted attend and reach the experts.
  double tokens_in(int layer) const { return layer + 1 < layout_.layers() ? tokens_ : sequences_; }
  double chance_in(int layer) const {
    return scheduler::chance_of_use(model_.shape.layers[layer], tokens_in(layer));
  }
  double value_bytes() const { return static_cast<double>(size_of(layout_.settings().numerics.dtype)); }
  bool is_remote(int ffn_rank) const {
    return !gathers_.has_shard_on(layout_.arrangement().ffn_machines[ffn_rank]);
  }
  Traffic remote_traffic(int rank) const {
    return is_remote(rank) ? layout_.traffic_with(rank, rank + 1) : Traffic{};
  }
  Time dispatch_time(double bytes_per_token) const {
    return gathers_.transfer(mean_tokens_ * bytes_per_token);
  }

  static Time weight_time(const Site& site, const WeightCost& weights, double tokens) {
    return work_time(site, protocol::Role::attention, weights, tokens);
  }

  Time output_time(const Site& site, const ShardWork& shard) const {
    const double last_keys = 1.0 * model_.attention.back().shared_cols * model_.shape.hidden_size;
    return weight_time(site, model_.repeated + model_.by_outputs * shard.share, mean_tokens_) +
           weight_time(site, {0, last_keys * shard.share}, tokens_ - sequences_) +
           weight_time(site, model_.head * shard.share, sequences_);
  }

  Time head_time(const Site& site, const ShardWork& shard) const {
    double values = 0;
    double multiply_adds = 0;
    for (const layers::KeyScan& scan : shard.scans) {
      const double rows = scan.rows_before(position_ + 1);
      values += rows * scan.cols;
      multiply_adds += rows * scan.multiply_adds;
    }
    return weight_time(site, model_.by_heads * shard.head_share, mean_tokens_) +
           sequences_ * weight_time(site, {values * value_bytes(), multiply_adds}, mean_tokens_ / sequences_);
  }

  /// The step's plan, the embeddings, the request for logits and the logits, and three in each layer.
  Time gather_time() const {
    const double hidden_bytes = kGatheredValueBytes * model_.shape.hidden_size;
    Time time = 2 * gathers_.latency() + gathers_.of_outputs(tokens_ * hidden_bytes) +
                gathers_.onto_leader(sequences_ * kGatheredValueBytes * model_.shape.vocab_size);
    // GPUs may round differently, so all take the leader's routes.
    if (layout_.options().is_on_gpu(protocol::Role::attention)) time += layout_.layers() * gathers_.latency();
    for (int index = 0; const layers::AttentionShape& layer : model_.attention) {
      const double tokens = tokens_in(index++);
      time += gathers_.of_outputs(tokens_ * kGatheredValueBytes * layer.shared_cols) +
              gathers_.of_heads(tokens * kGatheredValueBytes * layer.result_cols) +
              gathers_.of_outputs(tokens * hidden_bytes);
    }
    return time;
  }

  /// By site.
  std::map<int, ExpertWork> expert_work(int index) const {
    const ExpertLayer& layer = model_.shape.layers[index];
    const std::vector<std::int64_t>& sizes = model_.weights.of_expert[index];
    const double tokens = tokens_in(index);
    const double rows = tokens * layer.routes_per_token / layer.experts / chance_in(index);
    std::map<int, ExpertWork> works;
    // The shared expert is in attention's encoding.
    const auto add = [&](int site, int experts, double shared_part, double shared_rows) {
      const Site& processor = layout_.sites()[site];
      const WeightCost shared{static_cast<double>(sizes.back()), layer.shared_parameters};
      ExpertWork& work = works[site];
      work.certain += weight_time(processor, shared * shared_part, shared_rows);
      work.experts += experts;
      work.of_expert = work_time(processor, protocol::Role::ffn,
                                 {static_cast<double>(sizes.front()), layer.expert_parameters}, rows);
    };
    const HolderLoad& local = layout_.load_of(index, layout_.attention_holder());
    const Cut local_experts = layout_.settings().shard().cut(local.experts);
    for (int shard = 0; shard < layout_.shards(); ++shard) {
      add(layout_.attention_site(first_rank_ + shard), local_experts.of(shard).count,
          local.shared_routes * layout_.work_of(shard).share, tokens);
    }
    for (int rank = 0; rank < layout_.ffn_ranks(); ++rank) {
      const HolderLoad& held = layout_.load_of(index, rank);
      const double shared_rows = tokens * held.shared_routes;
      add(layout_.ffn_site(rank), held.experts, std::min(shared_rows, 1.0), std::max(shared_rows, 1.0));
    }
    return works;
  }

  /// From the dispatch until every shard has the experts' results, but for the bytes of the dispatch.
  Time layer_time(int index) const {
    const ExpertLayer& layer = model_.shape.layers[index];
    const double tokens = tokens_in(index);
    const double chance = chance_in(index);
    std::vector<ExpertWork> works;
    Time busiest;
    for (const auto& [site, work] : expert_work(index))
      busiest = longer(busiest, works.emplace_back(work).mean(chance));
    const double imbalance = expected_longest(works, chance) / busiest.seconds();

    double messages = 0;
    for (int rank = 0; rank < layout_.ffn_ranks(); ++rank) {
      if (is_remote(rank)) messages += tokens * layout_.load_of(index, rank).rows;
    }
    const bool leaves_gpu =
        layout_.options().uses_gpus() && layout_.ffn_ranks() > 0 && !layer.stays_on_attention;
    const Time dispatch{Limit::link_latency,
                        std::min(messages, 1.0) * network_.round_trip_microseconds * 1e-6 +
                            (leaves_gpu ? kGpuHandOverSeconds : 0)};

    // The shared expert's activations travel while the routed experts run. The last shard has the most rows.
    const double hidden = model_.shape.hidden_size;
    const double shared_width = layout_.load_of(index, layout_.attention_holder()).shared_routes *
                                layer.shared_parameters / (3 * hidden);
    return longer(imbalance * busiest + dispatch,
                  gathers_.of_outputs(tokens * kGatheredValueBytes * shared_width)) +
           gathers_.of_outputs(imbalance * tokens * layer.all_routes_per_token() * hidden * value_bytes());
  }

  const Layout& layout_;
  const ModelSizes& model_;
  Network network_;
  GatherTimer gathers_;
  int first_rank_, position_;
  double tokens_, sequences_;
  double mean_tokens_;  // over the layers
  Time attention_;
  SiteTimes site_loads_;  // by attention
};

/// Every replica is taken to be as slow as the slowest.
Time step_time(const Layout& layout, const Network& network, const Step& step, int ubatches) {
  std::vector<MicroBatchTimer> timers;
  timers.reserve(layout.options().replicas);
  for (int replica = 0; replica < layout.options().replicas; ++replica)
    timers.emplace_back(layout, network, step, ubatches, replica);
  const MicroBatchTimer& slowest =
      *std::ranges::max_element(timers, {}, [](const auto& timer) { return timer.attention().seconds(); });
  if (step.replicas * ubatches == 1) return slowest.latency();

  SiteTimes sites;
  SiteTimes links = {{0, {}}};
  for (const MicroBatchTimer& timer : timers) timer.add_loads(sites, links);
  return longer(slowest.latency(),
                ubatches * longer(slowest.attention(), longer(longest(sites), longest(links))));
}

/// `serve` cuts a step by itself only on CPUs, and if no machine has both roles.
bool may_overlap(const Layout& layout) {
  const auto& [options, attention, ffn] = layout.arrangement();
  return !options.uses_gpus() && !ffn.empty() &&
         std::ranges::find_first_of(attention, ffn) == attention.end();
}

}  // namespace

Rate estimate_rate(const Layout& layout, const Network& network, const Step& step) {
  const Settings& settings = layout.settings();
  const int pieces =
      settings.ubatch_split == scheduler::MicroBatchSplit::token ? step.tokens : step.sequences;
  const int most_chosen = may_overlap(layout) ? scheduler::kMaxChosenMicroBatches : 1;
  const int max_ubatches = std::min(settings.ubatches > 0 ? settings.ubatches : most_chosen, pieces);
  Rate best;
  for (int ubatches = settings.ubatches > 0 ? max_ubatches : 1; ubatches <= max_ubatches; ++ubatches) {
    const Time time = step_time(layout, network, step, ubatches);
    const double tokens_per_second = 1.0 * step.replicas * step.tokens / time.seconds();
    if (tokens_per_second > best.tokens_per_second) best = {tokens_per_second, time.largest_part()};
  }
  return best;
}

}  // namespace cleave::planning
