#include "server/openai/api.hpp"

#include <memory>
#include <string>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/byte_size.hpp"
#include "base/strings.hpp"
#include "server/http/url.hpp"
#include "server/openai/completion_writer.hpp"
#include "text/tokenizer/incremental_decoder.hpp"

namespace cleave::openai {
namespace {

using core::Call;
using core::Service;

std::string bearer_token(const http::Request& request) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = request.header("authorization");
  if (lowered(header.substr(0, kScheme.size())) != kScheme) return {};
  return std::string(trimmed(std::string_view(header).substr(kScheme.size())));
}

OrderedJson model_json(const Service& service, std::string_view name) {
  if (!service.engine().is_ready()) throw service.not_ready();
  return {{"id", name},
          {"object", "model"},
          {"created", service.start_time()},
          {"owned_by", "cleave"},
          {"max_model_len", service.engine().limits().max_model_len}};
}

Fields read_body(const Service& service, const Call& call) {
  Fields fields = Fields::parse(call.body, "the request's body");
  // Some clients send an empty name where their user gave none.
  const std::string name = fields.string("model").value_or("");
  if (!name.empty()) service.require_model(name, "model");
  return fields;
}

Prompt read_chat_prompt(Fields& fields, const ServedModel& model) {
  const chat::Chat chat = read_chat(fields, model, read_tool_choice(fields));
  const std::optional<core::AnswerFormat> answer = read_answer_format(fields);
  return core::blaming("messages", [&] { return core::chat_prompt(model, chat, answer); });
}

void complete(Endpoint endpoint, Service& service, const Call& call) {
  if (!service.engine().takes_requests()) throw service.not_ready();
  Fields fields = read_body(service, call);
  const auto request = std::make_shared<const Request>(read_request(endpoint, fields, service, call));
  service.log_unknown(fields);
  service.completions().start(call, request, make_writer(request));
}

}  // namespace

constexpr core::Dialect kDialect{
    .api_key = bearer_token, .key_header = "Authorization: Bearer KEY", .error_response = error_response};

void list_models(Service& service, const Call& call) {
  OrderedJson models = OrderedJson::array({model_json(service, service.model().name)});
  for (const std::string& alias : service.model().aliases) models.push_back(model_json(service, alias));
  call.responder->send({.body = dump_json({{"object", "list"}, {"data", models}})});
}

void describe_model(Service& service, const Call& call) {
  std::string name = http::percent_decoded(std::string_view(call.path).substr(kModelPath.size()));
  // The name of a folder may end in a slash of its own.
  if (!service.model().has_name(name)) name = std::string(http::without_final_slash(name));
  service.require_model(name, "model");
  call.responder->send({.body = dump_json(model_json(service, name))});
}

void complete_text(Service& service, const Call& call) { complete(Endpoint::text, service, call); }

void complete_chat(Service& service, const Call& call) { complete(Endpoint::chat, service, call); }

void tokenize(Service& service, const Call& call) {
  Fields fields = read_body(service, call);
  refuse_unimplemented(fields);
  const bool is_chat = fields.find("messages") != nullptr;
  if (is_chat && fields.find("prompt") != nullptr) {
    throw invalid_parameter("prompt", "and 'messages' cannot both be given");
  }
  const ServedModel& model = service.model();
  const Prompt prompt = is_chat ? read_chat_prompt(fields, model) : read_text_prompt(fields, model);
  service.log_unknown(fields);
  const Engine& engine = service.engine();
  const std::string context =
      engine.takes_requests() ? std::to_string(engine.limits().max_model_len) : "null";
  call.responder->send({.body = fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})",
                                            prompt.tokens.size(), context, fmt::join(prompt.tokens, ","))});
}

void detokenize(Service& service, const Call& call) {
  Fields fields = read_body(service, call);
  const Engine& engine = service.engine();
  const auto tokens =
      fields.tokens("tokens", engine.takes_requests() ? engine.limits().vocab_size : core::kNoLimit);
  if (!tokens) throw invalid_parameter("tokens", "is required");
  service.log_unknown(fields);

  // A token may spell a hundred times the bytes of its id.
  const std::int64_t max_bytes = service.limits().reply_bytes;
  tokenizer::IncrementalDecoder decoder(service.model().require_tokenizer(), /*skip_special_tokens=*/false);
  http::Cord json = R"({"prompt":")";
  for (const TokenId id : *tokens) {
    json += escape_json(decoder.push(id));
    if (std::cmp_greater(json.size(), max_bytes)) {
      throw invalid_parameter("tokens",
                              fmt::format("spell more than {}; send fewer", format_byte_size(max_bytes)),
                              core::Fault::reply_too_large);
    }
  }
  json += escape_json(decoder.finish()) + R"("})";
  call.responder->send({.body = std::move(json)});
}

}  // namespace cleave::openai
