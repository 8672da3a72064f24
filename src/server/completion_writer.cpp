#include "server/completion_writer.hpp"

#include <ctime>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "server/sampling_fields.hpp"

namespace cleave::server {
namespace {

/// Lacks the closing brace, so that more members can follow.
std::string open_object(const OrderedJson& members) {
  std::string json = dump_json(members);
  json.pop_back();
  return json;
}

}  // namespace

CompletionWriter::CompletionWriter(const CompletionRequest& request, const ServedModel& model)
    : request_(request),
      model_(model),
      nonce_(random_seed()),
      id_(fmt::format("{}-{:016x}", request.endpoint == Endpoint::chat ? "chatcmpl" : "cmpl", nonce_)),
      created_(std::time(nullptr)) {}

Cord CompletionWriter::whole(std::vector<ChoiceDraft> choices, const Usage& usage) const {
  Cord list;
  for (int i = 0; i < std::ssize(choices); ++i) {
    if (i > 0) list += ",";
    write_choice(i, std::move(choices[i]), /*is_first=*/true, list);
  }
  const OrderedJson total = write_usage(usage);
  return envelope(std::move(list), /*is_first=*/true, &total);
}

std::vector<Cord> CompletionWriter::chunks(int choice, ChoiceDraft draft, bool is_first,
                                           const Usage& so_far) const {
  std::vector<Cord> chunks;
  // The role goes alone, as the openai client counts the log-probabilities of a first chunk twice. It still
  // waits for the first token, as load generators take the first chunk for that.
  if (request_.endpoint == Endpoint::chat && std::exchange(is_first, false)) {
    chunks.push_back(chunk(choice, {request_, model_}, /*is_first=*/true,
                           {.prompt_tokens = so_far.prompt_tokens, .cached_tokens = so_far.cached_tokens}));
  }
  chunks.push_back(chunk(choice, std::move(draft), is_first, so_far));
  return chunks;
}

Cord CompletionWriter::chunk(int choice, ChoiceDraft draft, bool is_first, const Usage& so_far) const {
  Cord list;
  write_choice(choice, std::move(draft), is_first, list);
  const OrderedJson usage = request_.has_usage_in_every_chunk ? write_usage(so_far) : OrderedJson();
  return envelope(std::move(list), is_first, request_.include_usage ? &usage : nullptr);
}

Cord CompletionWriter::usage_chunk(const Usage& usage) const {
  const OrderedJson total = write_usage(usage);
  return envelope({}, /*is_first=*/false, &total);
}

Cord CompletionWriter::envelope(Cord choices, bool is_first, const OrderedJson* usage) const {
  const bool is_chat = request_.endpoint == Endpoint::chat;
  const char* const chat_kind = request_.stream ? "chat.completion.chunk" : "chat.completion";
  Cord json = open_object({{"id", id_},
                           {"object", is_chat ? chat_kind : "text_completion"},
                           {"created", created_},
                           {"model", model_.name}});
  json += R"(,"choices":[)";
  json.splice(choices);
  json += "]";
  if (is_chat && is_first && request_.return_token_ids) {
    json += fmt::format(R"(,"prompt_token_ids":[{}])", fmt::join(request_.prompts[0].tokens, ","));
  }
  if (usage != nullptr) json += R"(,"usage":)" + dump_json(*usage);
  json += "}";
  return json;
}

void CompletionWriter::write_choice(int index, ChoiceDraft draft, bool is_first, Cord& json) const {
  OrderedJson choice = {{"index", index}};
  if (request_.endpoint == Endpoint::chat) {
    choice[request_.stream ? "delta" : "message"] = write_message(index, draft.reply(), is_first);
  } else {
    choice["text"] = draft.reply().content;
  }
  json += open_object(choice);
  draft.move_details_to(json);
  json += "}";
}

OrderedJson CompletionWriter::write_message(int index, const reply::Reply& reply, bool is_first) const {
  OrderedJson message;
  if (is_first) message["role"] = "assistant";
  const bool has_other_parts = !reply.reasoning.empty() || !reply.calls.empty();
  message["content"] = has_other_parts && reply.content.empty() ? OrderedJson() : OrderedJson(reply.content);
  if (!reply.reasoning.empty()) {  // under vLLM's name, and under DeepSeek's
    message["reasoning"] = reply.reasoning;
    message["reasoning_content"] = reply.reasoning;
  }
  for (const reply::CallPiece& piece : reply.calls) {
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
  if (request_.text.shape.reasoning != reply::Reasoning::absent) {
    body["completion_tokens_details"]["reasoning_tokens"] = usage.reasoning_tokens;
  }
  return body;
}

}  // namespace cleave::server
