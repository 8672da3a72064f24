#include "server/openai/api.hpp"

#include <functional>
#include <string>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/byte_size.hpp"
#include "server/core/common_fields.hpp"
#include "server/core/unimplemented_fields.hpp"
#include "server/openai/completion_writer.hpp"
#include "text/tokenizer/incremental_decoder.hpp"

namespace cleave::openai {
namespace {

using core::Call;
using core::Service;

OrderedJson model_json(const Service& service, std::string_view name) {
  if (!service.engine().is_ready()) throw service.not_ready();
  return {{"id", name},
          {"object", "model"},
          {"created", service.start_time()},
          {"owned_by", "cleave"},
          {"max_model_len", service.engine().limits().max_model_len}};
}

Prompt read_chat_prompt(Fields& fields, const ServedModel& model) {
  const core::ChatRequest asked{.chat = read_chat(fields, model, read_tool_choice(fields)),
                                .answer = read_answer_format(fields)};
  return asked.prompt(model, "messages");
}

void complete(Endpoint endpoint, Service& service, const Call& call) {
  core::complete(service, call, std::bind_front(read_request, endpoint), make_writer);
}

}  // namespace

constexpr core::Dialect kDialect{.key_header = "Authorization: Bearer KEY", .error_response = error_response};

void list_models(Service& service, const Call& call) {
  OrderedJson models = OrderedJson::array({model_json(service, service.model().name)});
  for (const std::string& alias : service.model().aliases) models.push_back(model_json(service, alias));
  call.responder->send({.body = dump_json({{"object", "list"}, {"data", models}})});
}

void describe_model(Service& service, const Call& call) {
  call.responder->send({.body = dump_json(model_json(service, service.model_name_in(call)))});
}

void complete_text(Service& service, const Call& call) { complete(Endpoint::text, service, call); }

void complete_chat(Service& service, const Call& call) { complete(Endpoint::chat, service, call); }

void tokenize(Service& service, const Call& call) {
  Fields fields = core::read_body(service, call);
  core::refuse_unimplemented(fields);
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
  Fields fields = core::read_body(service, call);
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
