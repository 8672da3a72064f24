#include "server/completion_request.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/utf8.hpp"
#include "server/api_error.hpp"
#include "server/api_keys.hpp"
#include "server/prompt_fields.hpp"
#include "server/reply_grammar.hpp"
#include "server/sampling_fields.hpp"
#include "server/thinking_fields.hpp"
#include "server/unimplemented_fields.hpp"

namespace cleave::server {
namespace {

constexpr int kDefaultTextTokens = 16;
constexpr int kMaxChoicesPerPrompt = 128;
constexpr int kMaxChoices = 4096;
constexpr int kMaxTopLogprobs = 20;
constexpr int kMaxStopStrings = 256;
constexpr float kMaxLogitBias = 100;
constexpr std::size_t kMaxSaltCharacters = 1024;

int read_choices_per_prompt(Fields& fields) {
  const int count = fields.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  if (fields.integer("best_of", 1).value_or(count) != count) throw unimplemented("best_of", "use 'n'");
  return count;
}

SamplingOptions read_sampling(Fields& fields, const ServedModel& model, int vocab_size) {
  SamplingOptions sampling = read_sampling_options(fields, model.sampling_defaults);
  sampling.top_k = std::min(sampling.top_k, vocab_size);
  sampling.logit_bias = fields.token_weights("logit_bias", vocab_size, kMaxLogitBias);
  return sampling;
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

std::vector<std::string> read_stop_strings(Fields& fields, const ServedModel& model) {
  std::vector<std::string> stops = fields.strings("stop");
  if (stops.size() > kMaxStopStrings) {
    throw invalid_parameter("stop", fmt::format("may hold at most {} strings", kMaxStopStrings));
  }
  if (std::ranges::any_of(stops, &std::string::empty)) {
    throw invalid_parameter("stop", "must not hold an empty string");
  }
  if (!stops.empty() && !model.tokenizer) {
    throw invalid_parameter("stop", "needs a tokenizer, and the model has none; use 'stop_token_ids'");
  }
  return stops;
}

std::vector<TokenId> read_stop_tokens(Fields& fields, const ServedModel& model, int vocab_size) {
  auto stops = fields.tokens("stop_token_ids", vocab_size).value_or(std::vector<TokenId>());
  if (!fields.boolean("ignore_eos").value_or(false)) {
    for (const TokenId id : model.stop_tokens_below(vocab_size)) stops.push_back(id);
  }
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  return stops;
}

TextOptions read_text_options(Fields& fields, const ServedModel& model, int vocab_size) {
  TextOptions text;
  text.stop_strings = read_stop_strings(fields, model);
  text.stop_tokens = read_stop_tokens(fields, model, vocab_size);
  text.min_tokens = fields.integer("min_tokens", 0).value_or(0);
  text.keeps_stop = fields.boolean("include_stop_str_in_output").value_or(false);
  text.skip_special_tokens = fields.boolean("skip_special_tokens").value_or(true);
  text.shows_reasoning = read_shows_reasoning(fields);
  if (text.min_tokens > 0 && std::ssize(text.stop_tokens) == vocab_size) {
    throw invalid_parameter("min_tokens", "cannot be met, as every token is a stop token");
  }
  return text;
}

void read_response_options(Fields& fields, CompletionRequest& request) {
  request.stream = fields.boolean("stream").value_or(false);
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
  request.return_token_ids = fields.boolean("return_token_ids").value_or(false);
  request.return_tokens_as_token_ids = fields.boolean("return_tokens_as_token_ids").value_or(false);
}

/// vLLM's `cache_salt` and DeepSeek's `user_id` both set a client's users apart.
std::string read_cache_namespace(Fields& fields, const std::string& client) {
  const std::optional<std::string> salt = fields.string("cache_salt");
  if (salt && (salt->empty() || count_characters(*salt) > kMaxSaltCharacters)) {
    fields.refuse("cache_salt", fmt::format("a string of 1 to {} characters", kMaxSaltCharacters));
  }
  const OrderedJson* user = fields.find("user_id");  // some clients number their users
  return cache_namespace_of(std::array{client, salt.value_or(""), user == nullptr ? "" : dump_json(*user)});
}

/// From the JSON alone, before any prompt is tokenised.
void check_choice_count(Fields& fields, const CompletionRequest& request, int max_open_choices) {
  const OrderedJson* prompt = request.endpoint == Endpoint::text ? fields.find("prompt") : nullptr;
  const bool is_batch =
      prompt != nullptr && prompt->is_array() && !prompt->empty() && !prompt->front().is_number();
  const std::int64_t choices = (is_batch ? std::ssize(*prompt) : 1) * request.choices_per_prompt;
  if (choices > kMaxChoices) {
    throw invalid_parameter("prompt", fmt::format("and 'n' ask for more than {} choices", kMaxChoices));
  }
  if (choices > max_open_choices) {
    throw invalid_parameter(
        "n", fmt::format("and the prompts make {} choices, but --max-num-queued-reqs is {}", choices,
                         max_open_choices));
  }
}

/// The client's bound on the reply, under whichever of its two names.
struct ReplyLimit {
  std::string_view param;
  std::optional<int> tokens;
};

ReplyLimit read_reply_limit(Fields& fields, bool echo, int most) {
  const int least = echo ? 0 : 1;
  const ReplyLimit older{"max_tokens", fields.integer("max_tokens", least)};
  const ReplyLimit newer{"max_completion_tokens", fields.integer("max_completion_tokens", least)};
  ReplyLimit limit = newer.tokens ? newer : older;
  if (limit.tokens > most) limit.tokens = most;
  return limit;
}

int default_reply_limit(Endpoint endpoint, const ServedModel& model) {
  return std::min(model.max_new_tokens.value_or(kNoLimit),
                  endpoint == Endpoint::chat ? kNoLimit : kDefaultTextTokens);
}

reply::ReplyShape shape_of_reply(const Prompt& prompt, const ServedModel& model, const ToolChoice& tools,
                                 bool has_format) {
  return {.reasoning = prompt.reasoning,
          .calls = tools.callable.empty() ? nullptr : model.template_capabilities.calls,
          .ends_with_first_call = !tools.allows_several,
          .calls_exclude_content = has_format};
}

/// A prompt that overshoots the context is still counted, so that its client can tell how much to cut; but
/// one of many megabytes is not tokenised to its end.
int max_counted_tokens(const CompletionRequest& request) {
  return 2 * std::min(request.max_model_len, kNoLimit / 2);
}

void check_length(const Prompt& prompt, const CompletionRequest& request, const ReplyLimit& limit) {
  const std::string_view param = request.endpoint == Endpoint::chat ? "messages" : "prompt";
  const std::int64_t length = std::ssize(prompt.tokens);
  if (length == 0) throw invalid_parameter(param, "is empty, but needs at least one token");

  const std::int64_t room = request.max_model_len - length;
  const int max_counted = max_counted_tokens(request);
  const std::string count =
      length > max_counted ? fmt::format("over {}", max_counted) : std::to_string(length);
  const auto too_long = [&](std::string_view at_fault, std::string_view rest) {
    return ApiError(400,
                    fmt::format("this model's maximum context length is {} tokens, but the prompt has {}{}",
                                request.max_model_len, count, rest),
                    at_fault, "context_length_exceeded");
  };
  if (room < std::min(1, request.max_tokens)) {
    throw too_long(param, ", which leaves no room for a reply; shorten it, or raise --max-model-len");
  }
  if (limit.tokens && *limit.tokens > room) {
    throw too_long(limit.param,
                   fmt::format(" and '{}' is {}; ask for at most {}", limit.param, *limit.tokens, room));
  }
  if (const auto most = std::min<std::int64_t>(room, request.max_tokens); request.text.min_tokens > most) {
    throw invalid_parameter("min_tokens",
                            fmt::format("is above the {} tokens that the reply may have", most));
  }
}

/// The bytes that a whole reply can be expected to take, if it has log-probabilities. Any other grows so
/// slowly that it is left to meet the limit when it does.
std::int64_t expected_logprob_bytes(const CompletionRequest& request, bool has_length) {
  // A reply without a length of its own may fill the context, but few do.
  constexpr int kLikelyTokens = 4096;
  if (!request.logprobs) return 0;
  const int longest = has_length ? kNoLimit : std::max(kLikelyTokens, request.text.min_tokens);
  std::int64_t tokens = 0;
  for (const Prompt& prompt : request.prompts) {
    tokens += std::min(request.max_tokens_after(prompt), longest) + (request.echo ? prompt.tokens.size() : 0);
  }
  const int bytes_per_logprob = request.endpoint == Endpoint::chat ? 56 : 24;  // for the shortest tokens
  return tokens * request.choices_per_prompt * (*request.logprobs + 1) * bytes_per_logprob;
}

}  // namespace

CompletionRequest read_completion_request(Endpoint endpoint, Fields& fields, const ServedModel& model,
                                          const RequestTerms& terms) {
  refuse_unimplemented(fields);
  const EngineLimits& limits = terms.engine;
  CompletionRequest request{.endpoint = endpoint, .max_model_len = limits.max_model_len};
  request.choices_per_prompt = read_choices_per_prompt(fields);
  check_choice_count(fields, request, terms.server.open_choices);
  request.cache_namespace = read_cache_namespace(fields, terms.client);
  request.sampling = read_sampling(fields, model, limits.vocab_size);
  request.seed = fields.bits("seed");
  request.default_seed = terms.default_seed;
  request.logprobs = read_logprobs(endpoint, fields, limits.vocab_size);
  request.text = read_text_options(fields, model, limits.vocab_size);
  read_response_options(fields, request);
  const ReplyLimit limit = read_reply_limit(fields, request.echo, terms.max_reply_tokens);
  request.max_tokens = limit.tokens.value_or(default_reply_limit(endpoint, model));
  const ToolChoice tools = read_tool_choice(fields);
  const std::optional<AnswerFormat> answer = read_answer_format(fields);

  // Last, as tokenising and the grammar are the slow steps.
  const auto check = [&](const Prompt& prompt) {
    check_length(prompt, request, limit);
    check_within_vocabulary(prompt, limits.vocab_size);
  };
  if (endpoint == Endpoint::chat) {
    check(request.prompts.emplace_back(read_chat_prompt(fields, model, tools, max_counted_tokens(request))));
  } else {
    request.prompts = read_prompts(fields, model, limits.vocab_size, max_counted_tokens(request), check);
  }
  const bool has_length = limit.tokens || fields.boolean("ignore_eos").value_or(false);
  if (!request.stream && expected_logprob_bytes(request, has_length) > terms.server.reply_bytes) {
    throw reply_too_large(terms.server);
  }
  request.text.shape = shape_of_reply(request.prompts.front(), model, tools, answer.has_value());
  request.grammar = reply_grammar(model, request.text.shape, tools, answer);
  return request;
}

int CompletionRequest::max_tokens_after(const Prompt& prompt) const {
  return std::min(max_tokens, max_model_len - static_cast<int>(prompt.tokens.size()));
}

GenerationRequest CompletionRequest::generation_for(int choice) const {
  const Prompt& prompt = prompt_of(choice);
  const int place = choice % choices_per_prompt;
  GenerationRequest generation{
      .prompt = prompt.tokens,
      .max_tokens = max_tokens_after(prompt),
      .min_tokens = text.min_tokens,
      .stop_tokens = text.stop_tokens,
      .sampling = sampling,
      .logprobs = logprobs,
      .score_prompt = echo && logprobs && place == 0,  // its siblings share the scores
      .grammar = grammar,
      .cache_namespace = cache_namespace};
  // Counted within the prompt, so that a prompt's choices are the same in a batch as alone.
  generation.sampling.seed = seed ? *seed + place : default_seed + choice;
  return generation;
}

}  // namespace cleave::server
