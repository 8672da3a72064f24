#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "server/monitor/snapshot.hpp"
#include "server/responses.hpp"

namespace cleave::server {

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
                        {"replicas", OrderedJson::array()}};
  for (const RankStatus& rank : snapshot.ranks) status["ranks"].push_back(rank_json(rank));
  for (const RankStatus* first : snapshot.replicas()) {
    status["replicas"].push_back({{"index", first->replica},
                                  {"running", first->activity.running_requests},
                                  {"waiting", first->activity.waiting_requests},
                                  {"cache_use", first->activity.cache_use}});
  }
  return dump_json(status);
}

}  // namespace cleave::server
