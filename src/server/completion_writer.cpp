#include "server/completion_writer.hpp"

#include <cmath>
#include <ctime>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/utf8.hpp"
#include "server/sampling_fields.hpp"

namespace cleave {
namespace {

// As a double, it reads back exactly in either width. JSON has no infinity; -9999 is OpenAI's stand-in.
double printable(float logprob) { return std::isfinite(logprob) ? logprob : -9999; }

class LogprobWriter {
 public:
  LogprobWriter(const ServedModel& model, bool names_by_id) : model_(model), names_by_id_(names_by_id) {}

  OrderedJson for_text(const ChoiceDelta& delta) const {
    OrderedJson names = OrderedJson::array();
    OrderedJson logprobs = OrderedJson::array();
    OrderedJson alternatives = OrderedJson::array();
    OrderedJson offsets = OrderedJson::array();
    const auto add = [&](const PlacedToken& placed, bool is_scored) {
      names.push_back(name_of(placed.token.id));
      logprobs.push_back(is_scored ? OrderedJson(printable(placed.token.logprob)) : OrderedJson());
      alternatives.push_back(is_scored ? alternatives_by_name(placed.token) : OrderedJson());
      offsets.push_back(placed.text_offset);
    };
    for (const PlacedToken& placed : delta.prompt) add(placed, /*is_scored=*/!names.empty());
    for (const PlacedToken& placed : delta.tokens) add(placed, /*is_scored=*/true);
    return {{"tokens", std::move(names)},
            {"token_logprobs", std::move(logprobs)},
            {"top_logprobs", std::move(alternatives)},
            {"text_offset", std::move(offsets)}};
  }

  OrderedJson for_chat(const ChoiceDelta& delta) const {
    OrderedJson content = OrderedJson::array();
    for (const PlacedToken& placed : delta.tokens) {
      OrderedJson entry = chat_entry(placed.token.id, placed.token.logprob);
      OrderedJson& top = entry["top_logprobs"] = OrderedJson::array();
      for (const auto& [id, logprob] : placed.token.top) top.push_back(chat_entry(id, logprob));
      content.push_back(std::move(entry));
    }
    return {{"content", std::move(content)}};
  }

 private:
  std::string bytes_of(TokenId id) const { return model_.tokenizer ? model_.tokenizer->token_bytes(id) : ""; }

  // Names are keys, so parts of characters are spelled out, as OpenAI does, and not all made U+FFFD.
  std::string name_of(TokenId id) const {
    std::string bytes = bytes_of(id);
    if (names_by_id_ || bytes.empty()) return fmt::format("token_id:{}", id);
    if (is_valid_utf8(bytes)) return bytes;
    std::string name = "bytes:";
    for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
    return name;
  }

  // The chosen token is always among them. Of two tokens with one name, the likelier stays.
  OrderedJson alternatives_by_name(const ScoredToken& token) const {
    OrderedJson alternatives = OrderedJson::object();
    for (const auto& [id, logprob] : token.top) alternatives.emplace(name_of(id), printable(logprob));
    alternatives.emplace(name_of(token.id), printable(token.logprob));
    return alternatives;
  }

  OrderedJson chat_entry(TokenId id, float logprob) const {
    OrderedJson bytes = OrderedJson::array();
    for (const unsigned char byte : bytes_of(id)) bytes.push_back(byte);
    return {{"token", name_of(id)}, {"logprob", printable(logprob)}, {"bytes", std::move(bytes)}};
  }

  const ServedModel& model_;
  bool names_by_id_;
};

OrderedJson write_finish_reason(const ChoiceDelta& delta) {
  if (delta.finish == FinishReason::none) return nullptr;
  if (delta.finish != FinishReason::stop) return "length";
  return delta.has_called ? "tool_calls" : "stop";
}

}  // namespace

CompletionWriter::CompletionWriter(const CompletionRequest& request, const ServedModel& model)
    : request_(request),
      model_(model),
      nonce_(random_seed()),
      id_(fmt::format("{}-{:016x}", request.endpoint == Endpoint::chat ? "chatcmpl" : "cmpl", nonce_)),
      created_(std::time(nullptr)) {}

std::string CompletionWriter::whole(std::span<const ChoiceDelta> choices, const Usage& usage) const {
  OrderedJson list = OrderedJson::array();
  for (int i = 0; i < std::ssize(choices); ++i)
    list.push_back(write_choice(i, choices[i], /*is_first=*/true));
  OrderedJson body = envelope(std::move(list), /*is_first=*/true);
  body["usage"] = write_usage(usage);
  return dump_json(body);
}

std::vector<std::string> CompletionWriter::chunks(int choice, const ChoiceDelta& delta, bool is_first,
                                                  const Usage& so_far) const {
  if (!is_first || request_.endpoint == Endpoint::text) return {chunk(choice, delta, is_first, so_far)};
  // The role goes alone, as the openai client counts the log-probabilities of a first chunk twice. It still
  // waits for the first token, as load generators take the first chunk for that.
  return {chunk(choice, {}, /*is_first=*/true,
                {.prompt_tokens = so_far.prompt_tokens, .cached_tokens = so_far.cached_tokens}),
          chunk(choice, delta, /*is_first=*/false, so_far)};
}

std::string CompletionWriter::chunk(int choice, const ChoiceDelta& delta, bool is_first,
                                    const Usage& so_far) const {
  OrderedJson body = envelope(OrderedJson::array({write_choice(choice, delta, is_first)}), is_first);
  if (request_.include_usage)
    body["usage"] = request_.has_usage_in_every_chunk ? write_usage(so_far) : OrderedJson();
  return dump_json(body);
}

std::string CompletionWriter::usage_chunk(const Usage& usage) const {
  OrderedJson body = envelope(OrderedJson::array(), /*is_first=*/false);
  body["usage"] = write_usage(usage);
  return dump_json(body);
}

OrderedJson CompletionWriter::envelope(OrderedJson choices, bool is_first) const {
  const bool is_chat = request_.endpoint == Endpoint::chat;
  const char* const chat_kind = request_.stream ? "chat.completion.chunk" : "chat.completion";
  OrderedJson body = {{"id", id_},
                      {"object", is_chat ? chat_kind : "text_completion"},
                      {"created", created_},
                      {"model", model_.name},
                      {"choices", std::move(choices)}};
  // vLLM has a chat's prompt here, and a text completion's in each choice.
  if (is_chat && is_first && request_.return_token_ids) body["prompt_token_ids"] = request_.prompts[0].tokens;
  return body;
}

OrderedJson CompletionWriter::write_choice(int index, const ChoiceDelta& delta, bool is_first) const {
  const bool is_chat = request_.endpoint == Endpoint::chat;
  OrderedJson choice = {{"index", index}};
  if (is_chat) {
    choice[request_.stream ? "delta" : "message"] = write_message(index, delta.reply, is_first);
  } else {
    choice["text"] = delta.reply.content;
  }
  choice["logprobs"] = nullptr;
  if (request_.logprobs && delta.has_news()) {
    const LogprobWriter logprobs(model_, request_.return_tokens_as_token_ids);
    choice["logprobs"] = is_chat ? logprobs.for_chat(delta) : logprobs.for_text(delta);
  }
  choice["finish_reason"] = write_finish_reason(delta);
  if (request_.return_token_ids) {
    if (!is_chat && is_first) choice["prompt_token_ids"] = request_.prompt_of(index).tokens;
    OrderedJson& ids = choice["token_ids"] = OrderedJson::array();
    for (const PlacedToken& placed : delta.tokens) ids.push_back(placed.token.id);
  }
  return choice;
}

OrderedJson CompletionWriter::write_message(int index, const Reply& reply, bool is_first) const {
  OrderedJson message;
  if (is_first) message["role"] = "assistant";
  const bool has_other_parts = !reply.reasoning.empty() || !reply.calls.empty();
  message["content"] = has_other_parts && reply.content.empty() ? OrderedJson() : OrderedJson(reply.content);
  if (!reply.reasoning.empty()) {  // under vLLM's name, and under DeepSeek's
    message["reasoning"] = reply.reasoning;
    message["reasoning_content"] = reply.reasoning;
  }
  for (const CallPiece& piece : reply.calls) {
    OrderedJson call;
    if (request_.stream) call["index"] = piece.index;
    if (!piece.name.empty()) {
      call["id"] = fmt::format("call_{:016x}{:03x}{:x}", nonce_, index, piece.index);
      call["type"] = "function";
      call["function"]["name"] = piece.name;
    }
    call["function"]["arguments"] = piece.arguments;
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

OrderedJson CompletionWriter::write_usage(const Usage& usage) const {
  OrderedJson body = {{"prompt_tokens", usage.prompt_tokens},
                      {"completion_tokens", usage.completion_tokens},
                      {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
                      {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
  if (request_.text.shape.reasoning != Reasoning::absent) {
    body["completion_tokens_details"]["reasoning_tokens"] = usage.reasoning_tokens;
  }
  return body;
}

}  // namespace cleave
