#include "server/openai/request.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "server/core/common_fields.hpp"
#include "server/core/unimplemented_fields.hpp"

namespace cleave::openai {
namespace {

constexpr int kDefaultTextTokens = 16;
constexpr int kMaxChoicesPerPrompt = 128;
constexpr int kMaxTopLogprobs = 20;

constexpr core::FieldNames kNames{
    .prompt = "prompt",
    .choices_per_prompt = "n",
    .stream = "stream",
    .smaller_reply_advice = "set 'stream', or lower 'max_tokens', 'n' or the number of log-probabilities"};

int read_choices_per_prompt(Fields& fields) {
  const int count = fields.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  if (fields.integer("best_of", 1).value_or(count) != count) throw unimplemented("best_of", "use 'n'");
  return count;
}

std::optional<int> read_logprobs(Endpoint endpoint, Fields& fields, int vocab_size) {
  const bool is_chat = endpoint == Endpoint::chat;
  if (!is_chat && fields.asks_for("top_logprobs", "0")) {
    throw unimplemented("top_logprobs", "a text completion takes their number as 'logprobs'");
  }
  std::optional<int> count = fields.integer(is_chat ? "top_logprobs" : "logprobs", 0, kMaxTopLogprobs);
  if (is_chat && fields.boolean("logprobs").value_or(false)) {
    count = count.value_or(0);
  } else if (is_chat) {
    if (count > 0) throw invalid_parameter("top_logprobs", "needs 'logprobs' to be true");
    count.reset();
  }
  return count ? std::optional(std::min(*count, vocab_size)) : std::nullopt;
}

void read_response_options(Fields& fields, Request& request) {
  if (auto options = fields.object("stream_options")) {
    request.include_usage = options->boolean("include_usage").value_or(false);
    request.has_usage_in_every_chunk =
        options->boolean("continuous_usage_stats").value_or(false) && request.include_usage;
  }
  if (auto usage = fields.object("usage")) {  // OpenRouter's spelling
    request.include_usage = usage->boolean("include").value_or(false) || request.include_usage;
  }
  request.echo = fields.boolean("echo").value_or(false);
  if (request.echo && request.endpoint == Endpoint::chat)
    throw unimplemented("echo", "only /v1/completions has it");
  request.scores_prompt = request.echo && request.logprobs;
  request.return_token_ids = fields.boolean("return_token_ids").value_or(false);
  request.return_tokens_as_token_ids = fields.boolean("return_tokens_as_token_ids").value_or(false);
}

/// Of its two names, the newer wins.
void read_max_tokens(Fields& fields, Request& request) {
  if (request.endpoint == Endpoint::text)
    request.max_tokens = std::min(request.max_tokens, kDefaultTextTokens);
  for (const std::string_view name : {"max_tokens", "max_completion_tokens"}) {
    if (const std::optional<int> asked = fields.integer(name, request.echo ? 0 : 1))
      request.set_max_tokens(*asked);
  }
}

/// The bytes that a whole reply can be expected to take, if it has log-probabilities. Any other grows so
/// slowly that it is refused only when it reaches the limit.
std::int64_t expected_logprob_bytes(const Request& request, bool has_length) {
  // A reply without a length of its own may fill the context, but few do.
  constexpr int kLikelyTokens = 4096;
  if (!request.logprobs) return 0;
  const int longest = has_length ? core::kNoLimit : std::max(kLikelyTokens, request.text.min_tokens);
  std::int64_t tokens = 0;
  for (const Prompt& prompt : request.prompts) {
    tokens += std::min(request.max_tokens_after(prompt), longest) + (request.echo ? prompt.tokens.size() : 0);
  }
  const int bytes_per_logprob = request.endpoint == Endpoint::chat ? 56 : 24;  // for the shortest tokens
  return tokens * request.choices_per_prompt * (*request.logprobs + 1) * bytes_per_logprob;
}

}  // namespace

Request read_request(Endpoint endpoint, Fields& fields, core::Service& service, const core::Call& call) {
  Request request{service.new_request(call, kNames), endpoint};
  if (endpoint == Endpoint::chat) request.names.prompt = "messages";
  const ServedModel& model = service.model();
  const int vocab_size = request.engine_limits.vocab_size;
  core::refuse_unimplemented(fields);
  request.choices_per_prompt = read_choices_per_prompt(fields);
  request.check_choice_count(endpoint == Endpoint::text ? count_prompts(fields) : 1);
  core::read_common_fields(fields, call, request);
  request.logprobs = read_logprobs(endpoint, fields, vocab_size);
  request.text.shows_reasoning = read_shows_reasoning(fields);
  read_response_options(fields, request);
  read_max_tokens(fields, request);
  ToolChoice tools = read_tool_choice(fields);
  std::optional<core::AnswerFormat> answer = read_answer_format(fields);

  // Last, as tokenising and the grammar are the slow steps.
  if (endpoint == Endpoint::chat) {
    request.add_chat({read_chat(fields, model, tools), std::move(tools), std::move(answer)});
  } else {
    read_prompts(fields, request);
    request.constrain_reply(tools, answer);
  }
  request.prediction = read_prediction(fields, request);
  const bool has_length = request.has_own_max_tokens || fields.boolean("ignore_eos").value_or(false);
  if (!request.stream && expected_logprob_bytes(request, has_length) > request.limits.reply_bytes) {
    throw request.reply_too_large();
  }
  return request;
}

}  // namespace cleave::openai
