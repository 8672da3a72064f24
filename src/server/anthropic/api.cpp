#include "server/anthropic/api.hpp"

#include <string>

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "server/anthropic/message_writer.hpp"
#include "server/core/common_fields.hpp"

namespace cleave::anthropic {
namespace {

using core::Call;
using core::Service;

OrderedJson model_json(const Service& service, const std::string& name) {
  if (!service.engine().is_ready()) throw service.not_ready();
  const int context = service.engine().limits().max_model_len;
  return {{"id", name},
          {"type", "model"},
          {"display_name", name},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(service.start_time()))},
          {"lifecycle", "active"},
          {"max_input_tokens", context},
          {"max_tokens", service.model().max_reply_tokens.value_or(context)}};
}

}  // namespace

constexpr core::Dialect kDialect{.key_header = "x-api-key: KEY", .error_response = error_response};

void create_message(Service& service, const Call& call) {
  core::complete(service, call, read_request, make_writer);
}

void count_tokens(Service& service, const Call& call) {
  Fields fields = core::read_body(service, call);
  const core::Prompt prompt = read_chat(fields, service.model()).prompt(service.model(), "messages");
  service.log_unknown(fields);
  call.responder->send({.body = dump_json({{"input_tokens", prompt.tokens.size()}})});
}

void list_models(Service& service, const Call& call) {
  OrderedJson models = OrderedJson::array({model_json(service, service.model().name)});
  for (const std::string& alias : service.model().aliases) models.push_back(model_json(service, alias));
  call.responder->send({.body = dump_json({{"data", models},
                                           {"has_more", false},
                                           {"first_id", models.front()["id"]},
                                           {"last_id", models.back()["id"]}})});
}

void describe_model(Service& service, const Call& call) {
  call.responder->send({.body = dump_json(model_json(service, service.model_name_in(call)))});
}

}  // namespace cleave::anthropic
