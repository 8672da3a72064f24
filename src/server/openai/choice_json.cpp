#include "server/openai/choice_json.hpp"

#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/utf8.hpp"

namespace cleave::openai {
namespace {

// As a double, it reads back exactly in either width. JSON has no infinity; -9999 is OpenAI's stand-in.
double printable(float logprob) { return std::isfinite(logprob) ? logprob : -9999; }

class LogprobWriter {
 public:
  LogprobWriter(const ServedModel& model, bool names_by_id) : model_(model), names_by_id_(names_by_id) {}

  // Names are JSON keys and must differ, so a partial character is spelled in bytes, as OpenAI does.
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

  OrderedJson for_chat(const ScoredToken& token) const {
    OrderedJson entry = chat_entry(token.id, token.logprob);
    OrderedJson& top = entry["top_logprobs"] = OrderedJson::array();
    for (const auto& [id, logprob] : token.top) top.push_back(chat_entry(id, logprob));
    return entry;
  }

 private:
  std::string bytes_of(TokenId id) const { return model_.tokenizer ? model_.tokenizer->token_bytes(id) : ""; }

  OrderedJson chat_entry(TokenId id, float logprob) const {
    OrderedJson bytes = OrderedJson::array();
    for (const unsigned char byte : bytes_of(id)) bytes.push_back(byte);
    return {{"token", name_of(id)}, {"logprob", printable(logprob)}, {"bytes", std::move(bytes)}};
  }

  const ServedModel& model_;
  bool names_by_id_;
};

void add_item(Cord& items, const OrderedJson& item) {
  if (!items.empty()) items += ",";
  items += dump_json(item);
}

/// `before` ends with the list's key.
void move_list(std::string_view before, Cord& items, Cord& json) {
  json += before;
  json += "[";
  json.splice(items);
  json += "]";
}

}  // namespace

void ChoiceJson::add_text(reply::Reply reply) {
  // Reasoning is written under two names.
  text_bytes_ += escape_json(reply.content).size() + (2 * escape_json(reply.reasoning).size());
  for (const reply::ToolCallDelta& piece : reply.calls)
    text_bytes_ += piece.name.size() + escape_json(piece.arguments).size();
  reply_.append(std::move(reply));
}

void ChoiceJson::add_logprobs(const core::PlacedToken& placed, bool is_scored) {
  const LogprobWriter writer(*request_->model, request_->return_tokens_as_token_ids);
  const ScoredToken& token = placed.token;
  if (request_->endpoint == Endpoint::chat) return add_item(logprobs_, writer.for_chat(token));
  add_item(names_, writer.name_of(token.id));
  add_item(logprobs_, is_scored ? OrderedJson(printable(token.logprob)) : OrderedJson());
  add_item(alternatives_, is_scored ? writer.alternatives_by_name(token) : OrderedJson());
  add_item(offsets_, placed.text_offset);
}

void ChoiceJson::add_prompt_ids(const Prompt& prompt) {
  prompt_ids_ = fmt::to_string(fmt::join(prompt.tokens, ","));
}

void ChoiceJson::add(core::ChoiceDelta delta) {
  has_delta_ = true;
  add_text(std::move(delta.reply));
  for (const core::PlacedToken& placed : delta.tokens) {
    if (request_->logprobs) add_logprobs(placed, /*is_scored=*/true);
    if (request_->return_token_ids) add_item(ids_, placed.token.id);
  }
  finish_ = delta.finish;
  has_called_ = delta.has_called;
}

std::int64_t ChoiceJson::size() const {
  return text_bytes_ + logprobs_.size() + names_.size() + alternatives_.size() + offsets_.size() +
         prompt_ids_.size() + ids_.size();
}

void ChoiceJson::move_details_to(Cord& json) {
  if (!request_->logprobs || !has_delta_) {
    json += R"(,"logprobs":null)";
  } else if (request_->endpoint == Endpoint::chat) {
    move_list(R"(,"logprobs":{"content":)", logprobs_, json);
    json += "}";
  } else {
    move_list(R"(,"logprobs":{"tokens":)", names_, json);
    move_list(R"(,"token_logprobs":)", logprobs_, json);
    move_list(R"(,"top_logprobs":)", alternatives_, json);
    move_list(R"(,"text_offset":)", offsets_, json);
    json += "}";
  }
  json += R"(,"finish_reason":)";
  if (finish_ == FinishReason::stop) {
    json += has_called_ ? R"("tool_calls")" : R"("stop")";
  } else {
    json += finish_ == FinishReason::none ? "null" : R"("length")";
  }
  if (!prompt_ids_.empty()) move_list(R"(,"prompt_token_ids":)", prompt_ids_, json);
  if (request_->return_token_ids) move_list(R"(,"token_ids":)", ids_, json);
}

}  // namespace cleave::openai
