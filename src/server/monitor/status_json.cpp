#include <array>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "server/monitor/monitor.hpp"

namespace cleave::monitor {
namespace {

OrderedJson null_if_empty(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}

OrderedJson rank_json(const RankStatus& rank) {
  const Activity& activity = rank.activity;
  OrderedJson nodes = OrderedJson::array();
  for (const NumaNode& node : rank.numa_nodes)
    nodes.push_back({{"node", node.index}, {"threads", node.cores}});
  OrderedJson entry = {{"role", rank.role},
                       {"index", rank.index},
                       {"host", rank.host},
                       {"pid", rank.pid},
                       {"state", rank.state},
                       {"transports", rank.transports},
                       {"network_devices", rank.network_devices},
                       {"threads", rank.threads},
                       {"numa_nodes", nodes},
                       {"isa", rank.isa},
                       {"restarts", rank.restarts},
                       {"last_loss", null_if_empty(rank.last_loss)},
                       {"activity",
                        {{"busy_seconds", activity.busy_seconds},
                         {"waiting_seconds", activity.waiting_seconds},
                         {"sent_bytes", activity.sent_bytes},
                         {"received_bytes", activity.received_bytes}}}};
  if (rank.role != "attention") {
    entry["expert_bytes"] = rank.expert_bytes;
    return entry;
  }
  entry.update(
      {{"replica", rank.replica}, {"requests", rank.requests}, {"queued_tokens", rank.queued_tokens}});
  entry["activity"].update({{"running_requests", activity.running_requests},
                            {"waiting_requests", activity.waiting_requests},
                            {"cache_use", activity.cache_use},
                            {"preemptions", activity.preemptions}});
  return entry;
}

OrderedJson completion_json(const OpenCompletion& completion) {
  constexpr std::array kPhaseNames = {"prefill", "decode", "waiting"};
  return {{"number", completion.number},
          {"phase", kPhaseNames[static_cast<int>(completion.phase)]},
          {"seconds", completion.seconds},
          {"choices", completion.choices},
          {"ended_choices", completion.ended_choices},
          {"prompt_tokens", completion.prompt_tokens},
          {"generated_tokens", completion.generated_tokens},
          {"done", completion.done},
          {"seconds_left", completion.seconds_left ? OrderedJson(*completion.seconds_left) : OrderedJson()}};
}

}  // namespace

std::string cluster_json(const Engine& engine) {
  OrderedJson cluster = {{"ready", engine.is_ready()},
                         {"awaited", null_if_empty(engine.awaited())},
                         {"placement_version", engine.stats().placement_version},
                         {"ranks", OrderedJson::array()}};
  for (const RankStatus& rank : engine.ranks()) cluster["ranks"].push_back(rank_json(rank));
  return dump_json(cluster);
}

std::string status_json(const Snapshot& snapshot) {
  const RequestTotals& requests = snapshot.requests;
  OrderedJson status = {{"model", snapshot.model_name},
                        {"can_chat", snapshot.can_chat},
                        {"uptime_seconds", snapshot.uptime_seconds},
                        {"ready", snapshot.is_ready},
                        {"awaited", snapshot.awaited},
                        {"prompt_tokens", requests.prompt_tokens},
                        {"cached_tokens", requests.cached_tokens},
                        {"generated_tokens", requests.generated_tokens},
                        {"first_tokens", requests.first_token_seconds.sample_count},
                        {"first_token_seconds", requests.first_token_seconds.sample_sum},
                        {"unplaced_requests", snapshot.stats.unplaced_requests},
                        {"lost_ranks", snapshot.stats.lost_ranks},
                        {"ffn_failovers", snapshot.stats.ffn_failovers},
                        {"replayed_requests", snapshot.stats.replayed_requests},
                        {"expert_load", snapshot.stats.expert_load},
                        {"ranks", OrderedJson::array()},
                        {"replicas", OrderedJson::array()},
                        {"open_requests", snapshot.open.count},
                        {"requests", OrderedJson::array()}};
  for (std::size_t i = 0; i < kDrafterNames.size(); ++i) {
    status["drafters"].push_back({{"name", kDrafterNames[i]},
                                  {"draft_tokens", requests.drafts[i].tokens},
                                  {"accepted_tokens", requests.drafts[i].accepted_tokens}});
  }
  for (const OpenCompletion& each : snapshot.open.listed) status["requests"].push_back(completion_json(each));
  for (const RankStatus& rank : snapshot.ranks) status["ranks"].push_back(rank_json(rank));
  for (const RankStatus* first : snapshot.replicas()) {
    status["replicas"].push_back({{"index", first->replica},
                                  {"running", first->activity.running_requests},
                                  {"waiting", first->activity.waiting_requests},
                                  {"cache_use", first->activity.cache_use}});
  }
  return dump_json(status);
}

}  // namespace cleave::monitor
