#include <array>
#include <functional>
#include <string_view>
#include <utility>

#include <fmt/format.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "base/utf8.hpp"
#include "server/monitor/monitor.hpp"

namespace cleave::monitor {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

constexpr std::array<std::string_view, 8> kRankStates = {"awaited", "joined", "loading",  "ready",
                                                         "blocked", "silent", "draining", "failed"};

/// Builds the text that Prometheus scrapes. A sample belongs to the metric that was last begun.
class Exposition {
 public:
  // The serializer escapes a label, but would pass on bytes for which Prometheus drops the whole scrape.
  explicit Exposition(std::string_view model_name) : model_name_(replace_invalid_utf8(model_name)) {}

  Exposition& counter(std::string_view name, const char* help) {
    return begin(name, help, MetricType::Counter);
  }
  Exposition& gauge(std::string_view name, const char* help) { return begin(name, help, MetricType::Gauge); }

  void sample(double value, Labels labels = {}) {
    prometheus::ClientMetric& sample = add(std::move(labels));
    sample.counter.value = value;
    sample.gauge.value = value;
  }

  void histogram(std::string_view name, const char* help, const RequestTotals::Histogram& histogram) {
    begin(name, help, MetricType::Histogram).add({}).histogram = histogram;
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  Exposition& begin(std::string_view name, const char* help, MetricType type) {
    families_.push_back({fmt::format("cleave_{}", name), help, type});
    return *this;
  }

  prometheus::ClientMetric& add(Labels labels) {
    labels.insert(labels.begin(), {"model_name", model_name_});
    return families_.back().metric.emplace_back(prometheus::ClientMetric{.label = std::move(labels)});
  }

  std::string model_name_;
  std::vector<prometheus::MetricFamily> families_;
};

Labels labels_of(const RankStatus& rank, Labels more = {}) {
  more.insert(more.begin(), {{"role", rank.role}, {"rank", std::to_string(rank.index)}});
  return more;
}

void write_requests(Exposition& out, const Snapshot& snapshot) {
  const RequestTotals& totals = snapshot.requests;
  out.counter("prompt_tokens_total", "Tokens of prompts, cached ones included.").sample(totals.prompt_tokens);
  out.counter("generation_tokens_total", "Tokens generated.").sample(totals.generated_tokens);
  out.counter("prefix_cache_queries_total", "Tokens of prompts that the prefix cache could have spared.")
      .sample(totals.prompt_tokens);
  out.counter("request_success_total", "Requests that have ended.");
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) {
    out.sample(totals.ended[i], {{"finished_reason", std::string(kOutcomeNames[i])}});
  }
  out.counter("refused_requests_total", "HTTP requests that were answered with an error at once.");
  for (const auto& [status, count] : snapshot.refusals)
    out.sample(count, {{"status", std::to_string(status)}});

  out.histogram("time_to_first_token_seconds", "From a tokenised prompt to the first token of its reply.",
                totals.first_token_seconds);
  out.histogram("inter_token_latency_seconds", "From one token of a reply to the next.",
                totals.token_gap_seconds);
  out.histogram("request_time_per_output_token_seconds", "A request's mean time between tokens.",
                totals.seconds_per_token);
  out.histogram("e2e_request_latency_seconds", "From a tokenised prompt to the end of its reply.",
                totals.whole_seconds);
  out.histogram("request_prompt_tokens", "The length of a prompt.", totals.prompt_lengths);
  out.histogram("request_generation_tokens", "The length of a reply.", totals.reply_lengths);
}

void write_replicas(Exposition& out, const Snapshot& snapshot) {
  const auto for_each = [&, replicas =
                                snapshot.replicas()](const std::function<double(const RankStatus&)>& read) {
    for (const RankStatus* rank : replicas)
      out.sample(read(*rank), {{"replica", std::to_string(rank->replica)}});
  };
  out.gauge("num_requests_running", "Requests in a replica's batch.");
  for_each([](const RankStatus& rank) { return rank.activity.running_requests; });
  out.gauge("num_requests_waiting", "Requests that wait for room in a replica's batch or cache.");
  for_each([](const RankStatus& rank) { return rank.activity.waiting_requests; });
  out.gauge("queued_tokens", "A replica's load, as the router sees it.");
  for_each([](const RankStatus& rank) { return rank.queued_tokens; });
  out.gauge("kv_cache_usage_perc", "The share of a replica's cache that requests hold, from 0 to 1.");
  for_each([](const RankStatus& rank) { return rank.activity.cache_use; });
  out.counter("num_preemptions_total", "Times that a request paused because the cache was full.");
  for_each([](const RankStatus& rank) { return rank.activity.preemptions; });
  out.gauge("num_requests_unplaced", "Requests that wait for a replica.")
      .sample(snapshot.stats.unplaced_requests);
}

void write_ranks(Exposition& out, const std::vector<RankStatus>& ranks) {
  const auto for_each = [&](const std::function<double(const RankStatus&)>& read) {
    for (const RankStatus& rank : ranks) out.sample(read(rank), labels_of(rank));
  };
  out.gauge("rank_info", "Always 1; its labels say where a rank runs.");
  for (const RankStatus& rank : ranks) {
    out.sample(1, labels_of(rank, {{"host", replace_invalid_utf8(rank.host)},
                                   {"isa", replace_invalid_utf8(rank.isa)}}));
  }
  out.gauge("rank_state", "1 for the state that a rank is in, and 0 for the others.");
  for (const RankStatus& rank : ranks) {
    for (const std::string_view state : kRankStates) {
      out.sample(rank.state == state, labels_of(rank, {{"state", std::string(state)}}));
    }
  }
  out.counter("rank_restarts_total", "Times that a new process took a rank's place.");
  for_each([](const RankStatus& rank) { return rank.restarts; });
  out.counter("rank_busy_seconds_total", "Time spent computing.");
  for_each([](const RankStatus& rank) { return rank.activity.busy_seconds; });
  out.counter("rank_waiting_seconds_total", "Time spent waiting for other ranks in the middle of a step.");
  for_each([](const RankStatus& rank) { return rank.activity.waiting_seconds; });
}

void write_engine(Exposition& out, const Snapshot& snapshot) {
  const EngineStats& stats = snapshot.stats;
  out.gauge("ready", "1 while every expert is held and a replica is ready.").sample(snapshot.is_ready);
  out.counter("lost_ranks_total", "Ranks that died or fell silent.").sample(stats.lost_ranks);
  out.counter("ffn_failovers_total", "Times that an attention rank sent rows again, to another holder.")
      .sample(stats.ffn_failovers);
  out.counter("replayed_requests_total", "Requests that went on after the loss of their replica.")
      .sample(stats.replayed_requests);
}

void write_drafts(Exposition& out, const RequestTotals& totals) {
  const auto for_each = [&](std::int64_t DraftTotals::* count) {
    for (std::size_t i = 0; i < kDrafterNames.size(); ++i)
      out.sample(totals.drafts[i].*count, {{"drafter", std::string(kDrafterNames[i])}});
  };
  out.counter("spec_decode_num_drafts_total", "Drafts that were verified.");
  for_each(&DraftTotals::drafts);
  out.counter("spec_decode_num_draft_tokens_total", "Tokens in those drafts.");
  for_each(&DraftTotals::tokens);
  out.counter("spec_decode_num_accepted_tokens_total", "Tokens of those drafts that were accepted.");
  for_each(&DraftTotals::accepted_tokens);
}

/// The metrics that need the key. Cache hits show how much of a guessed prompt was cached, and so do routes,
/// which follow from the uncached tokens, and each rank's traffic, which follows from the routes. Acceptance
/// shows how much a reply repeats.
void write_text_dependent(Exposition& out, const Snapshot& snapshot) {
  write_drafts(out, snapshot.requests);
  out.counter("prefix_cache_hits_total", "Tokens of prompts that the prefix cache spared.")
      .sample(snapshot.requests.cached_tokens);
  out.counter("prefix_cache_disk_hits_total", "Tokens whose pages were read from --prefix-cache-dir.");
  for (const RankStatus* rank : snapshot.replicas())
    out.sample(rank->activity.restored_tokens, {{"replica", std::to_string(rank->replica)}});
  out.counter("exchange_sent_bytes_total", "Bytes sent to other ranks.");
  for (const RankStatus& rank : snapshot.ranks) out.sample(rank.activity.sent_bytes, labels_of(rank));
  out.counter("exchange_received_bytes_total", "Bytes received from other ranks.");
  for (const RankStatus& rank : snapshot.ranks) out.sample(rank.activity.received_bytes, labels_of(rank));
  out.counter("resident_expert_routes_total", "Routes that an attention rank's resident experts served.");
  for (const RankStatus& rank : snapshot.ranks) {
    if (rank.role == "attention") out.sample(rank.activity.resident_routes, labels_of(rank));
  }
  const EngineStats& stats = snapshot.stats;
  out.counter("expert_routes_total", "Tokens routed to an expert.");
  for (std::size_t layer = 0; layer < stats.expert_load.size(); ++layer) {
    for (std::size_t expert = 0; expert < stats.expert_load[layer].size(); ++expert) {
      out.sample(stats.expert_load[layer][expert],
                 {{"layer", std::to_string(layer)}, {"expert", std::to_string(expert)}});
    }
  }
}

}  // namespace

std::string metrics_text(const Snapshot& snapshot, bool is_authorized) {
  Exposition out(snapshot.model_name);
  write_requests(out, snapshot);
  write_replicas(out, snapshot);
  write_ranks(out, snapshot.ranks);
  write_engine(out, snapshot);
  if (is_authorized) write_text_dependent(out, snapshot);
  return out.text();
}

}  // namespace cleave::monitor
