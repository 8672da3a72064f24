#include "planning/speed.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "scheduler/micro_batching.hpp"

namespace cleave::planning {
namespace {

constexpr std::array<std::string_view, 6> kLimitNames = {
    "attention's memory bandwidth", "attention's arithmetic", "the experts' memory bandwidth",
    "the experts' arithmetic",      "link bandwidth",         "link latency"};

/// A span of time, by what it is spent on.
class Time {
 public:
  Time() = default;
  Time(Limit limit, double seconds) { seconds_[static_cast<std::size_t>(limit)] = seconds; }

  double seconds() const { return std::reduce(seconds_.begin(), seconds_.end()); }
  Limit largest_part() const {
    return static_cast<Limit>(std::ranges::max_element(seconds_) - seconds_.begin());
  }

  Time& operator+=(const Time& other) {
    std::ranges::transform(seconds_, other.seconds_, seconds_.begin(), std::plus{});
    return *this;
  }
  friend Time operator+(Time time, const Time& other) { return time += other; }
  friend Time operator*(double factor, Time time) {
    for (double& part : time.seconds_) part *= factor;
    return time;
  }

 private:
  std::array<double, kLimitNames.size()> seconds_{};
};

Time longer(const Time& first, const Time& second) {
  return first.seconds() >= second.seconds() ? first : second;
}

/// The binomial CDF: the chance that at most 0, 1, ... of `trials` succeed.
std::vector<double> binomial_at_most(int trials, double chance) {
  std::vector<double> at_most(trials + 1, 1);
  for (int trial = 0; trial < trials; ++trial) {
    for (int count = trial; count >= 0; --count)
      at_most[count] = (1 - chance) * at_most[count] + (count > 0 ? chance * at_most[count - 1] : 0);
  }
  return at_most;
}

/// Times one micro-batch of a step.
class MicroBatchTimer {
 public:
  MicroBatchTimer(const Layout& layout, const Hardware& hardware, RankLayout rank_layout, const Step& step,
                  int ubatches)
      : layout_(layout),
        model_(layout.model()),
        hardware_(hardware),
        is_shared_(rank_layout == RankLayout::first_shared),
        step_(step),
        tokens_(1.0 * step.tokens / ubatches),
        sequences_(std::max(1.0, 1.0 * step.sequences / ubatches)) {}

  /// From its first layer to its last, if it never has to queue.
  Time latency() const {
    Time time = replica_time() + link_time(remote_traffic().total());
    for (int layer = 0; layer < layout_.layers(); ++layer) {
      Time slowest;
      double messages = 0;
      for (int rank = 0; rank < layout_.ffn_ranks(); ++rank) {
        slowest = longer(slowest, expert_time(layer, rank, tokens_));
        if (rank >= first_remote_rank())
          messages += 1 - std::pow(1 - layout_.load_of(layer, rank).rows, tokens_);
      }
      time += imbalance(layer) * slowest;
      time += {Limit::link_latency, std::min(messages, 1.0) * hardware_.round_trip_microseconds * 1e-6};
    }
    return time;
  }

  /// How long one micro-batch of every replica occupies the busiest machine or link.
  Time load() const {
    const auto link_load = [&](const Traffic& traffic) {
      return link_time(std::max(traffic.dispatch, traffic.combine));
    };
    const double neighbours = is_shared_ ? step_.replicas : 1;
    Time first_machine = neighbours * replica_time();
    Time busiest = neighbours * link_load(remote_traffic());
    for (int rank = 0; rank < layout_.ffn_ranks(); ++rank) {
      const Time work = step_.replicas * holder_time(rank, tokens_);
      if (rank < first_remote_rank()) {
        first_machine += work;
      } else {
        busiest =
            longer(busiest, longer(work, step_.replicas * link_load(layout_.traffic_with(rank, rank + 1))));
      }
    }
    return longer(first_machine, busiest);
  }

 private:
  int first_remote_rank() const { return is_shared_ ? 1 : 0; }
  Traffic remote_traffic() const { return layout_.traffic_with(first_remote_rank(), layout_.ffn_ranks()); }

  Time link_time(double bytes_per_token) const {
    return {Limit::link_bandwidth, tokens_ * bytes_per_token / hardware_.link_bytes_per_second};
  }

  Time work_time(Limit memory, double bytes, Limit arithmetic, double multiply_adds) const {
    return longer({memory, bytes / hardware_.memory_bytes_per_second},
                  {arithmetic, 2 * multiply_adds / (hardware_.teraflops * 1e12)});
  }

  Time attention_time(double bytes, double multiply_adds) const {
    return work_time(Limit::attention_memory, bytes, Limit::attention_arithmetic, multiply_adds);
  }

  /// Shards on one machine take turns.
  Time replica_time() const {
    const Time leader = shard_time(0);
    return is_shared_ ? leader + (layout_.shards() - 1) * shard_time(layout_.shards() - 1) : leader;
  }

  Time shard_time(int shard) const {
    const ModelShape& shape = model_.shape;
    const bool has_head = shard == 0;
    const std::int64_t unread_bytes = has_head && shape.costs.tied_head ? 0 : model_.embedding_bytes;
    const double multiply_adds = tokens_ * layout_.layers() * shape.attention_parameters / layout_.shards() +
                                 (has_head ? sequences_ * shape.vocab_size * shape.hidden_size : 0);
    return attention_time(static_cast<double>(model_.target_shard_bytes[shard] - unread_bytes),
                          multiply_adds) +
           cache_time() + holder_time(layout_.attention_holder(), std::max(tokens_ / layout_.shards(), 1.0));
  }

  Time cache_time() const {
    double values = 0;
    double multiply_adds = 0;
    for (const layers::KeyScan& scan : model_.shape.costs.scans) {
      const double rows = scan.rows_before(step_.position + 1);
      values += sequences_ * rows * scan.cols;
      multiply_adds += tokens_ * rows * scan.multiply_adds;
    }
    return attention_time(values * static_cast<double>(size_of(layout_.settings().numerics.dtype)),
                          multiply_adds);
  }

  Time holder_time(int holder, double tokens) const {
    Time time;
    for (int layer = 0; layer < layout_.layers(); ++layer) time += expert_time(layer, holder, tokens);
    return time;
  }

  Time expert_time(int index, int holder, double tokens) const {
    const ExpertLayer& layer = model_.shape.layers[index];
    const HolderLoad& held = layout_.load_of(index, holder);
    const std::vector<std::int64_t>& sizes = model_.expert_bytes[index];
    const double chosen_bytes =
        held.experts * scheduler::chance_of_use(layer, tokens) * static_cast<double>(sizes.front());
    const double shared_bytes =
        std::min(tokens * held.shared_routes, 1.0) * static_cast<double>(sizes.back());
    const double chosen_multiply_adds = tokens * held.chosen_routes * layer.expert_parameters;
    const double shared_multiply_adds = tokens * held.shared_routes * layer.shared_parameters;
    if (holder == layout_.attention_holder() && layout_.ffn_ranks() > 0)
      return attention_time(chosen_bytes + shared_bytes, chosen_multiply_adds + shared_multiply_adds);
    return work_time(Limit::expert_memory, chosen_bytes + shared_bytes, Limit::expert_arithmetic,
                     chosen_multiply_adds + shared_multiply_adds);
  }

  /// Expert imbalance: a layer waits for the rank that happens to have the most of the chosen experts. This
  /// is the expected ratio of that number to the average of the largest rank.
  double imbalance(int layer) const {
    const double chance = scheduler::chance_of_use(model_.shape.layers[layer], tokens_);
    std::vector<double> all_at_most;
    for (int rank = 0; rank < layout_.ffn_ranks(); ++rank) {
      const std::vector<double> at_most = binomial_at_most(layout_.load_of(layer, rank).experts, chance);
      all_at_most.resize(std::max(all_at_most.size(), at_most.size()), 1);
      std::ranges::transform(at_most, all_at_most, all_at_most.begin(), std::multiplies{});
    }
    const auto counts = static_cast<double>(all_at_most.size());
    const double most = counts - std::reduce(all_at_most.begin(), all_at_most.end());
    return counts > 1 ? std::max(most, 1.0) / ((counts - 1) * chance) : 1;
  }

  const Layout& layout_;
  const ModelSizes& model_;
  Hardware hardware_;
  bool is_shared_;
  Step step_;
  double tokens_, sequences_;
};

}  // namespace

std::string_view name_of(Limit limit) { return kLimitNames.at(static_cast<std::size_t>(limit)); }

Rate estimate_rate(const Layout& layout, const Hardware& hardware, RankLayout rank_layout, const Step& step) {
  const Settings& settings = layout.settings();
  const int pieces =
      settings.ubatch_split == scheduler::MicroBatchSplit::token ? step.tokens : step.sequences;
  const int max_ubatches =
      std::min(settings.ubatches > 0 ? settings.ubatches : scheduler::kMaxChosenMicroBatches, pieces);
  Rate best;
  for (int ubatches = settings.ubatches > 0 ? max_ubatches : 1; ubatches <= max_ubatches; ++ubatches) {
    const MicroBatchTimer timer(layout, hardware, rank_layout, step, ubatches);
    const Time time = longer(timer.latency(), ubatches * timer.load());
    const double tokens_per_second = 1.0 * step.replicas * step.tokens / time.seconds();
    if (tokens_per_second > best.tokens_per_second) best = {tokens_per_second, time.largest_part()};
  }
  return best;
}

}  // namespace cleave::planning
