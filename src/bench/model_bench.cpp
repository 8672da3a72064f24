#include "bench/model_bench.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <random>
#include <utility>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/timing.hpp"
#include "bench/projection.hpp"

namespace cleave::bench {
namespace {

/// One case of the benchmark: a prefill of one prompt, or a decode of a batch.
struct Workload {
  int sequences = 1;
  int prompt_tokens = 0;
  int decode_steps = 0;  // after the token that the prompt itself yields

  bool is_prefill() const { return decode_steps == 0; }
  int length() const { return prompt_tokens + 1 + decode_steps; }
  std::string name() const {
    return is_prefill() ? fmt::format("prefill {}", prompt_tokens) : fmt::format("decode {}", sequences);
  }
};

/// One run of a workload, submitted on construction. A decode's clock starts when every sequence has its
/// first token.
class Trial {
 public:
  Trial(Engine& engine, Workload workload, std::mt19937& random) : workload_(workload) {
    std::uniform_int_distribution<TokenId> any_token(0, engine.limits().vocab_size - 1);
    for (int sequence = 0; sequence < workload.sequences; ++sequence) {
      // Sampled, because greedy sequences can fall into one loop and then share their experts.
      GenerationRequest request{std::vector<TokenId>(workload.prompt_tokens), 1 + workload.decode_steps};
      std::ranges::generate(request.prompt, [&] { return any_token(random); });
      request.sampling.seed = random();
      engine.submit(request, [this, is_first = true](const GenerationUpdate& update) mutable {
        if (!update.prefilled_tokens) on_update(update, std::exchange(is_first, false));
      });
    }
  }

  /// Blocks until every sequence has finished.
  double tokens_per_second() {
    std::unique_lock lock(mutex_);
    all_finished_.wait(lock, [this] { return finished_sequences_ == workload_.sequences; });
    if (!error_.empty()) throw Error("{}", error_);
    const int tokens = workload_.is_prefill() ? workload_.prompt_tokens : decoded_tokens_;
    return tokens / std::chrono::duration<double>(end_ - start_).count();
  }

  /// Those of the timed steps, once they are over.
  const std::vector<JobTime>& jobs() const { return jobs_; }

 private:
  void on_update(const GenerationUpdate& update, bool is_first) {
    const std::lock_guard lock(mutex_);
    end_ = Clock::now();
    ++decoded_tokens_;
    jobs_.insert(jobs_.end(), update.jobs.begin(), update.jobs.end());
    if (is_first && !workload_.is_prefill()) {
      jobs_.clear();
      start_ = end_;
      decoded_tokens_ = 0;
    }
    if (update.finish == FinishReason::error) error_ = update.error;
    if (update.finish != FinishReason::none && ++finished_sequences_ == workload_.sequences)
      all_finished_.notify_one();
  }

  Workload workload_;
  std::mutex mutex_;
  std::condition_variable all_finished_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point end_;
  int decoded_tokens_ = 0;
  int finished_sequences_ = 0;
  std::string error_;
  std::vector<JobTime> jobs_;
};

std::int64_t pages_for(const Workload& workload, const host::Cluster& cluster) {
  return std::int64_t{workload.sequences} *
         ceil_div(workload.length(), cluster.plan().shape.cache.page_tokens);
}

std::vector<Workload> choose_workloads(const host::Cluster& cluster, const ModelBenchOptions& options) {
  std::vector<Workload> workloads;
  workloads.reserve(options.prompt_lengths.size() + options.batch_sizes.size());
  for (const int tokens : options.prompt_lengths) workloads.push_back({1, tokens, 0});
  for (const int sequences : options.batch_sizes)
    workloads.push_back({sequences, options.decode_context, options.decode_steps});
  const protocol::CacheSize cache = cluster.cache_size();
  std::erase_if(workloads, [&](const Workload& workload) {
    const bool fits = workload.length() <= cache.max_model_len &&
                      pages_for(workload, cluster) <= cache.pages &&
                      workload.sequences <= cluster.plan().settings.batch.sequences;
    if (!fits) {
      log::warning("skipping {}: it exceeds --max-model-len, --max-num-seqs or --kv-cache-memory",
                   workload.name());
    }
    return !fits || workload.sequences == 0 || workload.prompt_tokens == 0;
  });
  return workloads;
}

OrderedJson measure(host::Cluster& cluster, const Workload& workload, const ModelBenchOptions& options,
                    std::mt19937& random) {
  // The first run also pays for fresh memory.
  for (int run = 0; run < options.warm_ups; ++run) Trial(cluster, workload, random).tokens_per_second();
  std::vector<double> samples;
  std::vector<std::vector<JobTime>> jobs;
  for (int run = 0; run < options.repeats; ++run) {
    Trial trial(cluster, workload, random);
    samples.push_back(trial.tokens_per_second());
    jobs.push_back(trial.jobs());
  }

  OrderedJson result = {{"name", workload.name()},
                        {"sequences", workload.sequences},
                        {"prompt_tokens", workload.prompt_tokens},
                        {"decode_steps", workload.decode_steps},
                        {"tokens_per_second", median(samples)},
                        {"samples", samples}};
  if (const int threads = cluster.plan().settings.projected_threads; threads > 0) {
    std::ranges::sort(jobs, {}, projected_speedup);
    result.update(projection_json(jobs[(jobs.size() - 1) / 2], threads));  // the median run
  }
  return result;
}

/// The sum of the peaks of this host's processes. A shared window counts twice, once for each end.
std::int64_t peak_memory_of(const host::Cluster& cluster) {
  std::int64_t bytes = peak_memory_bytes(::getpid());
  for (const RankStatus& rank : cluster.ranks()) bytes += rank.is_local ? peak_memory_bytes(rank.pid) : 0;
  return bytes;
}

}  // namespace

void run_model_bench(host::Cluster& cluster, const std::string& model_name, const ModelBenchOptions& options,
                     bool as_json) {
  const planning::ClusterPlan& plan = cluster.plan();
  const int projected_threads = plan.settings.projected_threads;
  std::mt19937 random;
  OrderedJson cases = OrderedJson::array();
  const protocol::CacheSize cache = cluster.cache_size();
  std::int64_t cache_bytes = 0;
  for (const Workload& workload : choose_workloads(cluster, options)) {
    cases.push_back(measure(cluster, workload, options, random));
    cache_bytes = std::max(cache_bytes, pages_for(workload, cluster) * cache.page_bytes +
                                            workload.sequences * cache.state_bytes);
    if (as_json) continue;
    fmt::print("{:<14}{:>10.1f} tokens/s\n", workload.name(),
               cases.back()["tokens_per_second"].get<double>());
    if (projected_threads > 0) fmt::print("{}", projection_text(cases.back(), projected_threads));
  }

  if (!as_json) {
    fmt::print("{:<14}{:>14}, for {} of weights and {} of KV cache\n", "peak memory",
               format_byte_size(peak_memory_of(cluster)), format_byte_size(plan.weight_bytes()),
               format_byte_size(cache_bytes));
    return;
  }
  const layers::Quantization quantization = plan.settings.numerics.quantization;
  const OrderedJson report = {
      {"model", model_name},
      {"isa", cluster.ranks().front().isa},
      {"dtype", name_of(plan.settings.numerics.dtype)},
      {"quantization",
       quantization == layers::Quantization::none ? OrderedJson() : OrderedJson(name_of(quantization))},
      {"data_parallel_size", plan.replicas},
      {"tensor_parallel_size", plan.settings.tensor_parallel_size},
      {"ffn_ranks", plan.settings.ffn_ranks},
      {"attention_threads", cluster.ranks().front().threads},
      {"ffn_threads", cluster.ranks().back().threads},
      {"projected_threads", projected_threads > 0 ? OrderedJson(projected_threads) : OrderedJson()},
      {"cases", cases},
      {"weight_bytes", plan.weight_bytes()},
      {"kv_cache_bytes", cache_bytes},
      {"peak_memory_bytes", peak_memory_of(cluster)},
  };
  fmt::print("{}\n", report.dump(2, ' ', false, OrderedJson::error_handler_t::replace));
}

}  // namespace cleave::bench
