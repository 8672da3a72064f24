#include "server/responses.hpp"

#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/byte_size.hpp"
#include "text/tokenizer/incremental_decoder.hpp"

namespace cleave::server {
namespace {

OrderedJson write_model(const std::string& name, std::int64_t created, int max_model_len) {
  return {{"id", name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "cleave"},
          {"max_model_len", max_model_len}};
}

OrderedJson null_if_empty(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}

}  // namespace

OrderedJson rank_json(const RankStatus& rank) {
  const Activity& activity = rank.activity;
  OrderedJson entry = {{"role", rank.role},
                       {"index", rank.index},
                       {"host", rank.host},
                       {"pid", rank.pid},
                       {"state", rank.state},
                       {"transports", rank.transports},
                       {"network_devices", rank.network_devices},
                       {"threads", rank.threads},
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

HttpResponse error_response(const ApiError& error) {
  OrderedJson body;
  body["error"] = {{"message", error.what()},
                   {"type", error.status >= 500 ? "server_error" : "invalid_request_error"},
                   {"param", null_if_empty(error.param)},
                   {"code", null_if_empty(error.code)}};
  HttpResponse response{.status = error.status, .body = dump_json(body)};
  if (error.status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

std::string model_body(const std::string& name, std::int64_t created, int max_model_len) {
  return dump_json(write_model(name, created, max_model_len));
}

std::string models_body(const std::string& name, std::int64_t created, int max_model_len) {
  return dump_json(
      {{"object", "list"}, {"data", OrderedJson::array({write_model(name, created, max_model_len)})}});
}

std::string cluster_body(bool is_ready, const std::string& awaited, const std::vector<RankStatus>& ranks) {
  OrderedJson list = OrderedJson::array();
  for (const RankStatus& rank : ranks) list.push_back(rank_json(rank));
  return dump_json({{"ready", is_ready}, {"awaited", null_if_empty(awaited)}, {"ranks", std::move(list)}});
}

std::string tokenize_body(const std::vector<TokenId>& tokens, std::optional<int> max_model_len) {
  return fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", tokens.size(),
                     max_model_len ? std::to_string(*max_model_len) : "null", fmt::join(tokens, ","));
}

Cord detokenize_body(const tokenizer::Tokenizer& tokenizer, const std::vector<TokenId>& tokens,
                     std::int64_t max_bytes) {
  tokenizer::IncrementalDecoder decoder(tokenizer, /*skip_special_tokens=*/false);
  Cord json = R"({"prompt":")";
  for (const TokenId id : tokens) {
    json += escape_json(decoder.push(id));
    if (std::cmp_greater(json.size(), max_bytes)) {
      throw ApiError(400, fmt::format("'tokens' spell more than {}; send fewer", format_byte_size(max_bytes)),
                     "tokens", "reply_too_large");
    }
  }
  json += escape_json(decoder.finish()) + R"("})";
  return json;
}

}  // namespace cleave::server
