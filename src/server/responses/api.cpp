#include "server/responses/api.hpp"

#include <string>

#include <nlohmann/json.hpp>

#include "server/core/common_fields.hpp"
#include "server/http/url.hpp"
#include "server/responses/response_writer.hpp"

namespace cleave::responses {
namespace {

using core::Call;
using core::Service;

std::string id_in(const Call& call) {
  const std::string_view id = http::without_final_slash(call.resource);
  if (const std::size_t slash = id.find('/'); slash != std::string_view::npos)
    throw core::ApiError(404, fmt::format("{} of a response is not implemented",
                                          core::quote(std::string(id.substr(slash + 1)))));
  return std::string(id);
}

core::ApiError not_stored(const Call& call) {
  return {404, fmt::format("the response {} is not stored; {}", core::quote(id_in(call)), kWhyNotStored)};
}

}  // namespace

void create_response(Service& service, const Call& call) {
  core::complete(service, call, read_request,
                 [&](const auto& request) { return make_writer(request, service.responses()); });
}

void count_tokens(Service& service, const Call& call) {
  Fields fields = core::read_body(service, call);
  ToolTable tools;
  const core::Prompt prompt = read_chat(fields, service, call, tools).prompt(service.model(), "input");
  service.log_unknown(fields);
  call.responder->send(
      {.body = dump_json({{"object", "response.input_tokens"}, {"input_tokens", prompt.tokens.size()}})});
}

void get_response(Service& service, const Call& call) {
  const auto response = service.responses().find(call.client.value_or(""), id_in(call));
  if (!response) throw not_stored(call);
  call.require_thread_for(std::ssize(response->body));
  call.responder->send({.body = response->body});
}

void delete_response(Service& service, const Call& call) {
  if (!service.responses().remove(call.client.value_or(""), id_in(call))) throw not_stored(call);
  call.responder->send({.body = dump_json({{"id", id_in(call)}, {"object", "response"}, {"deleted", true}})});
}

}  // namespace cleave::responses
