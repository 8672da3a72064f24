#include "server/openai/completion_writer.hpp"

#include <ctime>
#include <optional>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "server/core/sampling_fields.hpp"
#include "server/openai/shared_prompt.hpp"

namespace cleave::openai {
namespace {

using core::Usage;

/// Lacks the closing brace, so that more members can follow.
std::string open_object(const OrderedJson& members) {
  std::string json = dump_json(members);
  json.pop_back();
  return json;
}

Cord event(Cord data) {
  Cord framed = "data: ";
  framed.splice(data);
  framed += "\n\n";
  return framed;
}

OrderedJson error_code(core::Fault fault) {
  switch (fault) {
    case core::Fault::invalid_key: return "invalid_api_key";
    case core::Fault::unknown_model: return "model_not_found";
    case core::Fault::unknown_response: return "previous_response_not_found";
    case core::Fault::unsupported: return "unsupported_parameter";
    case core::Fault::context_exceeded: return "context_length_exceeded";
    case core::Fault::reply_too_large: return "reply_too_large";
    case core::Fault::overloaded: return "queue_full";
    case core::Fault::other: break;
  }
  return nullptr;
}

class CompletionWriter final : public core::ReplyWriter {
 public:
  explicit CompletionWriter(std::shared_ptr<const Request> request)
      : request_(std::move(request)),
        id_(fmt::format("{}-{:016x}", request_->endpoint == Endpoint::chat ? "chatcmpl" : "cmpl", nonce_)),
        prompts_(request_->prompts.size()),
        has_begun_(request_->choice_count()),
        wholes_(request_->stream ? 0 : request_->choice_count(), ChoiceJson(*request_)) {}

  void add_prompt_scores(int index, std::vector<ScoredToken> scores) override {
    std::optional<SharedPrompt>& prompt = prompts_[index];
    if (!prompt) held_bytes_ += prompt.emplace(*request_, request_->prompts[index]).size();
    held_bytes_ -= prompt->size();
    prompt->add_scores(std::move(scores));
    held_bytes_ += prompt->size();
  }

  Events add_delta(int index, core::ChoiceDelta delta, const Usage& of_choice) override {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): add_prompt_scores comes first.
    SharedPrompt& prompt = *prompts_[index / request_->choices_per_prompt];
    for (core::PlacedToken& placed : delta.tokens) placed.text_offset += prompt.characters();
    const bool is_first = !has_begun_[index];
    has_begun_[index] = true;
    ChoiceJson streamed(*request_);
    ChoiceJson& choice = request_->stream ? streamed : wholes_[index];
    held_bytes_ -= prompt.size() + choice.size();
    if (is_first) choice = prompt.take_opening();
    choice.add(std::move(delta));
    held_bytes_ += prompt.size();
    if (request_->stream) return chunks(index, std::move(streamed), is_first, of_choice);
    held_bytes_ += choice.size();
    return {};
  }

  std::int64_t held_bytes() const override { return held_bytes_; }

  Cord finish_whole(const Usage& total) override {
    Cord list;
    for (int i = 0; i < std::ssize(wholes_); ++i) {
      if (i > 0) list += ",";
      write_choice(i, std::move(wholes_[i]), /*is_first=*/true, list);
    }
    const OrderedJson usage = write_usage(total);
    return envelope(std::move(list), /*is_first=*/true, &usage);
  }

  Events finish_stream(const Usage& total) override {
    if (!request_->include_usage) return {event("[DONE]")};
    const OrderedJson usage = write_usage(total);
    return {event(envelope({}, /*is_first=*/false, &usage)), event("[DONE]")};
  }

  Events fail_stream(const core::ApiError& error) override {
    return {event(error_response(error).body), event("[DONE]")};
  }

 private:
  Events chunks(int index, ChoiceJson choice, bool is_first, const Usage& so_far) const {
    Events events;
    // The role goes alone, as the openai client counts the log-probabilities of a first chunk twice. It still
    // waits for the first token, as load generators take the first chunk for that.
    if (request_->endpoint == Endpoint::chat && std::exchange(is_first, false)) {
      events.push_back(chunk(index, ChoiceJson(*request_), /*is_first=*/true,
                             {.prompt_tokens = so_far.prompt_tokens, .cached_tokens = so_far.cached_tokens}));
    }
    events.push_back(chunk(index, std::move(choice), is_first, so_far));
    return events;
  }

  Cord chunk(int index, ChoiceJson choice, bool is_first, const Usage& so_far) const {
    Cord list;
    write_choice(index, std::move(choice), is_first, list);
    const OrderedJson usage = request_->has_usage_in_every_chunk ? write_usage(so_far) : OrderedJson();
    return event(envelope(std::move(list), is_first, request_->include_usage ? &usage : nullptr));
  }

  Cord envelope(Cord choices, bool is_first, const OrderedJson* usage) const {
    const bool is_chat = request_->endpoint == Endpoint::chat;
    const char* const chat_kind = request_->stream ? "chat.completion.chunk" : "chat.completion";
    Cord json = open_object({{"id", id_},
                             {"object", is_chat ? chat_kind : "text_completion"},
                             {"created", created_},
                             {"model", request_->model->name}});
    json += R"(,"choices":[)";
    json.splice(choices);
    json += "]";
    if (is_chat && is_first && request_->return_token_ids) {
      json += fmt::format(R"(,"prompt_token_ids":[{}])", fmt::join(request_->prompts[0].tokens, ","));
    }
    if (usage != nullptr) json += R"(,"usage":)" + dump_json(*usage);
    json += "}";
    return json;
  }

  void write_choice(int index, ChoiceJson details, bool is_first, Cord& json) const {
    OrderedJson choice = {{"index", index}};
    if (request_->endpoint == Endpoint::chat) {
      choice[request_->stream ? "delta" : "message"] = write_message(index, details.reply(), is_first);
    } else {
      choice["text"] = details.reply().content;
    }
    json += open_object(choice);
    details.move_details_to(json);
    json += "}";
  }

  OrderedJson write_message(int index, const reply::Reply& reply, bool is_first) const {
    OrderedJson message;
    if (is_first) message["role"] = "assistant";
    const bool has_other_parts = !reply.reasoning.empty() || !reply.calls.empty();
    message["content"] =
        has_other_parts && reply.content.empty() ? OrderedJson() : OrderedJson(reply.content);
    if (!reply.reasoning.empty()) {  // under vLLM's name, and under DeepSeek's
      message["reasoning"] = reply.reasoning;
      message["reasoning_content"] = reply.reasoning;
    }
    for (const reply::ToolCallDelta& piece : reply.calls) {
      OrderedJson call;
      if (request_->stream) call["index"] = piece.index;
      if (!piece.name.empty()) {
        call["id"] = fmt::format("call_{:016x}{:03x}{:x}{}", nonce_, index, piece.index, piece.id_suffix);
        call["type"] = "function";
        call["function"]["name"] = piece.name;
      }
      call["function"]["arguments"] = piece.arguments;
      message["tool_calls"].push_back(std::move(call));
    }
    return message;
  }

  OrderedJson write_usage(const Usage& usage) const {
    OrderedJson body = {{"prompt_tokens", usage.prompt_tokens},
                        {"completion_tokens", usage.completion_tokens},
                        {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
                        {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
    if (request_->text.reply_format.reasoning != reply::Reasoning::absent) {
      body["completion_tokens_details"]["reasoning_tokens"] = usage.reasoning_tokens;
    }
    if (request_->prediction) {
      body["completion_tokens_details"]["accepted_prediction_tokens"] = usage.accepted_prediction_tokens;
      body["completion_tokens_details"]["rejected_prediction_tokens"] = usage.rejected_prediction_tokens;
    }
    return body;
  }

  std::shared_ptr<const Request> request_;
  std::uint64_t nonce_ = core::random_seed();  // in the ids of the response and its calls
  std::string id_;
  std::int64_t created_ = std::time(nullptr);
  std::vector<std::optional<SharedPrompt>> prompts_;  // each from its first update on
  std::vector<bool> has_begun_;                       // for each choice
  std::vector<ChoiceJson> wholes_;                    // unless it streams
  std::int64_t held_bytes_ = 0;                       // in `prompts_` and `wholes_`
};

}  // namespace

std::unique_ptr<core::ReplyWriter> make_writer(std::shared_ptr<const Request> request) {
  return std::make_unique<CompletionWriter>(std::move(request));
}

http::Response error_response(const core::ApiError& error) {
  OrderedJson body;
  body["error"] = {{"message", error.what()},
                   {"type", error.status >= 500 ? "server_error" : "invalid_request_error"},
                   {"param", error.param.empty() ? OrderedJson() : OrderedJson(error.param)},
                   {"code", error_code(error.fault)}};
  return core::error_response(error, dump_json(body));
}

}  // namespace cleave::openai
