#include "planning/search.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <tuple>

namespace cleave::planning {
namespace {

using protocol::Role;

/// A machine must make the layout this much faster to be used.
constexpr double kLeastGain = 1.002;

/// A layout to try, in which the first so many of `ffn_choices` get an FFN rank.
struct Candidate {
  std::shared_ptr<const ModelSizes> model;
  Arrangement arrangement;
  std::vector<int> ffn_choices;
  int ffn_ranks = 0;
};

/// Hosts get the ranks that were meant for them only if each has a part of one replica, or whole ones.
bool can_be_joined(const std::vector<int>& machines, int shards) {
  return std::ranges::all_of(machines, [&](int machine) {
    const auto own = std::ranges::equal_range(machines, machine);
    const std::int64_t first = (own.begin() - machines.begin()) % shards;
    return first + std::ssize(own) <= shards || (first == 0 && std::ssize(own) % shards == 0);
  });
}

class Search {
 public:
  explicit Search(const Question& question) : question_(question) {}

  /// Simpler layouts come first, and so win ties.
  void try_attention_layouts(const std::shared_ptr<const ModelSizes>& model) {
    const ClusterOptions& given = model->options;
    const auto processors = static_cast<int>(ranked(given, Role::attention, 0).size());
    const bool may_replicate = !question_.fixes_replicas && question_.favour == Favour::many_streams;
    const int max_shards = question_.fixes_shards ? given.settings.tensor_parallel_size : model->shape.heads;
    for (int replicas = given.replicas; replicas <= (may_replicate ? processors : given.replicas);
         ++replicas) {
      if (may_replicate && question_.workload.sequences % replicas != 0) continue;
      // 1 to 8, 12, 16, 24 and so on.
      for (int shards = given.settings.tensor_parallel_size; shards <= max_shards;
           shards += shards < 8 ? 1 : static_cast<int>(std::bit_floor<unsigned>(shards)) / 2) {
        if (replicas * shards > std::max(processors, given.attention_ranks())) break;
        ClusterOptions options = given;
        options.replicas = replicas;
        options.settings.tensor_parallel_size = shards;
        spread_attention(model, options);
      }
    }
  }

  /// Ends with a hill climb on the number of FFN ranks.
  Fit take_best() {
    if (!best_) throw Error("no layout that the flags allow has enough machines or GPUs for its FFN ranks");
    for (auto step = static_cast<int>(std::bit_floor(best_->candidate.ffn_choices.size())); step > 0;
         step /= 2) {
      const Candidate start = best_->candidate;
      for (const int ranks : {start.ffn_ranks - step, start.ffn_ranks + step}) try_with(start, ranks);
    }
    return std::move(best_->fit);
  }

 private:
  /// Whether it fits, whether more machines would make it, and then its rate or what it lacks.
  using Merit = std::tuple<bool, bool, double>;

  struct Best {
    Candidate candidate;
    Fit fit;
    Merit merit;
  };

  const Processor& processor_on(int machine, const ClusterOptions& options, Role role) const {
    return options.is_on_gpu(role) ? question_.machines[machine].gpu : question_.machines[machine].cpu;
  }

  /// The machine of each processor that could have a rank: those that hold `least_bytes` first, then the
  /// fast, and then the large.
  std::vector<int> ranked(const ClusterOptions& options, Role role, std::int64_t least_bytes) const {
    std::vector<int> machines;
    std::vector<double> speeds;
    for (int index = 0; const Machine& machine : question_.machines) {
      machines.insert(machines.end(), options.is_on_gpu(role) ? machine.gpus : 1, index);
      const Processor& processor = processor_on(index++, options, role);
      const Roofline& roofline = role == Role::ffn ? processor.experts : processor.attention;
      speeds.push_back(processor.memory_bytes > 0 ? roofline.bytes_per_second : 0);
    }
    if (machines.empty()) return machines;
    const std::vector<int> shares = shares_for(speeds);
    std::ranges::sort(machines, std::greater{}, [&](int machine) {
      const std::int64_t bytes = usable_bytes(processor_on(machine, options, role));
      return std::tuple(bytes > least_bytes, shares[machine], std::bit_width<std::uint64_t>(bytes), -machine);
    });
    return machines;
  }

  /// A processor for each rank. Only ranks that the flags ask for share one, and only if they must.
  void spread_attention(const std::shared_ptr<const ModelSizes>& model, const ClusterOptions& options) {
    const int ranks = options.attention_ranks();
    const int shards = options.settings.tensor_parallel_size;
    const std::vector<int> choices = ranked(options, Role::attention, model->weights.of_replica() / shards);
    const int least = ranks == model->options.attention_ranks() ? 1 : ranks;
    for (int count = std::min(ranks, static_cast<int>(choices.size())); count >= least; --count) {
      if (ranks % count != 0) continue;
      Arrangement arrangement{options};
      std::vector<int>& machines = arrangement.attention_machines;
      for (const int machine : std::span(choices).first(count))
        machines.insert(machines.end(), ranks / count, machine);
      std::ranges::sort(machines);
      if (!can_be_joined(machines, shards)) continue;
      choose_shares(arrangement);
      if (try_ffn_layouts({model, arrangement}, count)) return;
    }
  }

  /// All replicas have the same shares, so each suits the slowest rank that has it.
  void choose_shares(Arrangement& arrangement) const {
    Settings& settings = arrangement.options.settings;
    if (!settings.shard_shares.empty()) return;
    std::vector<double> speeds(settings.tensor_parallel_size, HUGE_VAL);
    for (std::size_t rank = 0; const int machine : arrangement.attention_machines) {
      double& speed = speeds[rank++ % speeds.size()];
      speed = std::min(
          speed, processor_on(machine, arrangement.options, Role::attention).attention.bytes_per_second);
    }
    if (const std::vector<int> shares = shares_for(speeds); std::ranges::max(shares) > 1)
      settings.shard_shares = shares;
  }

  /// The experts beside attention, everywhere, and apart from it. Returns whether any of those fits.
  bool try_ffn_layouts(Candidate candidate, int attention_processors) {
    const std::vector<int>& attention = candidate.arrangement.attention_machines;
    const auto is_beside = [&](int machine) { return std::ranges::binary_search(attention, machine); };
    std::vector<int>& choices = candidate.ffn_choices = {};
    std::vector<int> apart;
    for (const int machine : ranked(candidate.arrangement.options, Role::ffn, 0))
      (is_beside(machine) ? choices : apart).push_back(machine);
    const auto beside = static_cast<int>(choices.size());
    choices.insert(choices.end(), apart.begin(), apart.end());
    const auto all = static_cast<int>(choices.size());
    bool fits = false;
    for (const int ranks : std::set{0, beside, all}) fits |= try_with(candidate, ranks);
    std::ranges::rotate(choices, choices.begin() + beside);
    return try_with(candidate, all - attention_processors) || fits;
  }

  /// Returns whether it fits.
  bool try_with(Candidate candidate, int ffn_ranks) {
    ClusterOptions& options = candidate.arrangement.options;
    // On CPUs, an FFN rank beside attention costs nothing, and keeps its experts when the front end restarts.
    const bool may_colocate = options.is_on_gpu(Role::attention) && options.is_on_gpu(Role::ffn) &&
                              !options.has_fabric() && options.settings.expert_copies == 1;
    const int least_ranks = may_colocate ? 0 : options.settings.expert_copies;
    if (ffn_ranks < least_ranks || ffn_ranks > std::ssize(candidate.ffn_choices)) return false;
    candidate.ffn_ranks = ffn_ranks;
    std::vector<int>& machines = candidate.arrangement.ffn_machines;
    machines.assign(candidate.ffn_choices.begin(), candidate.ffn_choices.begin() + ffn_ranks);
    std::ranges::sort(machines);
    options.role = machines_of(candidate.arrangement).size() > 1 ? HostRole::attention : HostRole::all;

    Fit fit = fit_experts(candidate.model, candidate.arrangement, question_.machines,
                          workload_for(*candidate.model, question_, options.replicas));
    const Merit merit = merit_of(fit);
    if (!best_ || merit > best_->merit)
      best_ = std::make_unique<Best>(std::move(candidate), std::move(fit), merit);
    return std::get<0>(merit);
  }

  Merit merit_of(const Fit& fit) const {
    if (fit.shortage) return {false, !fit.shortage->site, -fit.shortage->bytes};
    const Rate rate = estimate_rate(fit.layout, question_.network, decode_step(fit, question_.favour));
    return {true, true,
            rate.tokens_per_second / std::pow(kLeastGain, machines_of(fit.layout.arrangement()).size())};
  }

  const Question& question_;
  std::unique_ptr<Best> best_;
};

}  // namespace

Workload workload_for(const ModelSizes& model, const Question& question, int replicas) {
  const Settings& settings = model.options.settings;
  const int longest = settings.max_model_len > 0 ? settings.max_model_len : model.shape.max_positions;
  const int sequences = question.workload.sequences / (question.fixes_replicas ? 1 : replicas);
  return {std::min(question.workload.context, longest),
          std::min({sequences, settings.batch.sequences, settings.batch.tokens})};
}

Step decode_step(const Fit& fit, Favour favour) {
  const auto [context, sequences] = fit.workload;
  if (favour == Favour::one_stream) return {1, 1, 1, context};
  return {fit.layout.options().replicas, sequences, sequences, context};
}

Fit search_layouts(std::span<const std::shared_ptr<const ModelSizes>> models, const Question& question) {
  Search search(question);
  for (const auto& model : models) search.try_attention_layouts(model);
  return search.take_best();
}

}  // namespace cleave::planning
