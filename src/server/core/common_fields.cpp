#include "server/core/common_fields.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/utf8.hpp"
#include "server/core/sampling_fields.hpp"

namespace cleave::core {
namespace {

constexpr float kMaxLogitBias = 100;
constexpr std::size_t kMaxSaltCharacters = 1024;

/// vLLM's `cache_salt` and DeepSeek's `user_id` both give a client's users a prefix cache each.
std::string read_cache_namespace(Fields& fields, const std::string& client) {
  const std::optional<std::string> salt = fields.string("cache_salt");
  if (salt && (salt->empty() || count_characters(*salt) > kMaxSaltCharacters)) {
    fields.refuse("cache_salt", fmt::format("a string of 1 to {} characters", kMaxSaltCharacters));
  }
  const OrderedJson* user = fields.find("user_id");  // some clients number their users
  return cache_namespace_of(client, salt.value_or(""), user == nullptr ? "" : dump_json(*user));
}

void read_text_options(Fields& fields, const ServedModel& model, int vocab_size, TextOptions& text) {
  text.stop_strings = fields.nonempty_strings("stop", kMaxStopStrings);
  if (!text.stop_strings.empty() && !model.tokenizer) {
    throw invalid_parameter("stop", "needs a tokenizer, and the model has none; use 'stop_token_ids'");
  }
  std::vector<TokenId>& stops = text.stop_tokens;
  const auto more_stops = fields.tokens("stop_token_ids", vocab_size);
  if (fields.boolean("ignore_eos").value_or(false)) stops.clear();
  if (more_stops) stops.insert(stops.end(), more_stops->begin(), more_stops->end());
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  text.min_tokens = fields.integer("min_tokens", 0).value_or(0);
  text.keeps_stop = fields.boolean("include_stop_str_in_output").value_or(false);
  text.skip_special_tokens = fields.boolean("skip_special_tokens").value_or(true);
  if (text.min_tokens > 0 && std::ssize(stops) == vocab_size) {
    throw invalid_parameter("min_tokens", "cannot be met, as every token is a stop token");
  }
}

}  // namespace

Fields read_body(const Service& service, const Call& call) {
  Fields fields = Fields::parse(call.body, "the request's body");
  // Some clients send an empty name where their user gave none.
  const std::string name = fields.string("model").value_or("");
  if (!name.empty()) service.require_model(name, "model");
  return fields;
}

void read_common_fields(Fields& fields, const Call& call, CompletionRequest& request) {
  request.stream = fields.boolean("stream").value_or(false);
  request.cache_namespace = read_cache_namespace(fields, call.client.value_or(""));
  request.sampling = read_sampling_options(fields, request.sampling);
  request.sampling.logit_bias =
      fields.token_weights("logit_bias", request.engine_limits.vocab_size, kMaxLogitBias);
  request.seed = fields.integer64("seed");
  read_text_options(fields, *request.model, request.engine_limits.vocab_size, request.text);
}

OrderedJson read_template_variables(Fields& fields) {
  const std::optional<Fields> given = fields.object("chat_template_kwargs");
  return given ? given->json() : OrderedJson::object();
}

std::optional<AnswerFormat> read_answer_format(Fields& owner, std::string_view name,
                                               std::string_view nested) {
  std::optional<Fields> format = owner.object(name);
  const std::string type = format ? format->required_string("type") : "text";
  if (!format || type == "text") return std::nullopt;
  if (type == "json_object") return AnswerFormat{owner.path_of(name)};
  if (type != "json_schema") format->refuse("type", R"("text", "json_object" or "json_schema")");
  Fields described = nested.empty() ? *format : format->required_object(nested);
  return AnswerFormat{
      .param = described.path_of("schema"),
      .schema = nested.empty() ? described.required_object("schema") : described.object("schema"),
      .description = described.string("description").value_or(""),
      .is_strict = described.boolean("strict").value_or(false)};
}

}  // namespace cleave::core
