#include "server/routes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "server/anthropic/api.hpp"
#include "server/http/url.hpp"
#include "server/openai/api.hpp"
#include "server/responses/api.hpp"

namespace cleave::server {
namespace {

using core::Call;
using core::Service;
using Work = HttpRoute::Work;

constexpr const core::Dialect* kDefaultDialect = &openai::kDialect;

void page(Service& service, const Call& call) { call.responder->send(service.monitor().page()); }

void metrics(Service& service, const Call& call) {
  call.responder->send(service.monitor().metrics(/*is_authorized=*/call.client.has_value()));
}

void status(Service& service, const Call& call) { call.responder->send(service.monitor().status()); }

void cluster(Service& service, const Call& call) {
  call.responder->send({.body = monitor::cluster_json(service.engine())});
}

void health(Service& service, const Call& call) {
  if (!service.engine().is_ready()) throw service.not_ready();
  call.responder->send({.body = R"({"status":"ok"})"});
}

constexpr HttpRoute kRoutes[] = {
    {"GET", "/", page, kDefaultDialect, Work::quick, /*needs_key=*/false},
    {"GET", "/health", health, kDefaultDialect, Work::quick, /*needs_key=*/false},
    {"GET", "/metrics", metrics, kDefaultDialect, Work::report, /*needs_key=*/false},
    {"GET", "/v1/status", status, kDefaultDialect, Work::report},
    {"GET", "/v1/cluster", cluster, kDefaultDialect},

    {"GET", "/v1/models", openai::list_models, &openai::kDialect},
    {"GET", "/v1/models/", openai::describe_model, &openai::kDialect},
    {"POST", "/v1/completions", openai::complete_text, &openai::kDialect, Work::generate},
    {"POST", "/v1/chat/completions", openai::complete_chat, &openai::kDialect, Work::generate},
    {"POST", "/tokenize", openai::tokenize, &openai::kDialect, Work::read},
    {"POST", "/detokenize", openai::detokenize, &openai::kDialect, Work::read},

    {"POST", "/v1/responses", responses::create_response, &openai::kDialect, Work::generate},
    {"POST", "/v1/responses/input_tokens", responses::count_tokens, &openai::kDialect, Work::read},
    {"GET", "/v1/responses/", responses::get_response, &openai::kDialect, Work::read},
    {"DELETE", "/v1/responses/", responses::delete_response, &openai::kDialect, Work::read},

    {"GET", "/v1/models", anthropic::list_models, &anthropic::kDialect},
    {"GET", "/v1/models/", anthropic::describe_model, &anthropic::kDialect},
    {"POST", "/v1/messages", anthropic::create_message, &anthropic::kDialect, Work::generate},
    {"POST", "/v1/messages/count_tokens", anthropic::count_tokens, &anthropic::kDialect, Work::read},
};

const core::Dialect* client_dialect(const http::Request& request) {
  return request.header("anthropic-version").empty() ? kDefaultDialect : &anthropic::kDialect;
}

}  // namespace

std::string HttpRoute::resource_in(std::string_view request_path) const {
  return http::percent_decoded(request_path.substr(path.size()));
}

const HttpRoute* find_route(const http::Request& request) {
  const std::string_view path = http::without_final_slash(request.path);
  const auto fit = [&](const HttpRoute& route) {
    return std::pair(route.method == request.method, route.dialect == client_dialect(request));
  };
  const HttpRoute* best = nullptr;
  for (const HttpRoute& route : kRoutes) {
    const bool is_prefix = route.path != "/" && route.path.ends_with('/');
    const bool matches = is_prefix ? path.starts_with(route.path) : path == route.path;
    if (matches && (best == nullptr || fit(route) > fit(*best))) best = &route;
  }
  return best;
}

std::string methods_of(const HttpRoute& route) {
  std::set<std::string_view> methods;
  for (const HttpRoute& other : kRoutes) {
    if (other.path == route.path) methods.insert(other.method);
  }
  return fmt::to_string(fmt::join(methods, ", "));
}

const core::Dialect& dialect_of(const http::Request& request) {
  const HttpRoute* route = find_route(request);
  return *(route != nullptr ? route->dialect : client_dialect(request));
}

core::ApiError no_route(std::string_view path) {
  const std::string versioned = fmt::format("/v1{}", http::without_final_slash(path));
  const char* advice =
      "text comes from /v1/chat/completions, /v1/completions, /v1/responses and /v1/messages";
  if (std::ranges::count(kRoutes, versioned, &HttpRoute::path) > 0)
    advice = "the client's base URL must end in /v1";
  if (path.starts_with("/v1/v1/")) advice = "this client adds /v1 itself, so leave that out of its base URL";
  return {404, fmt::format("there is no route {:.200}; {}", path, advice)};
}

}  // namespace cleave::server
