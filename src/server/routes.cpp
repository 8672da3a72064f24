#include "server/routes.hpp"

#include <algorithm>

#include "server/http/url.hpp"

namespace cleave::server {
namespace {

using core::Call;
using core::Service;
using Work = HttpRoute::Work;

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
    {"GET", openai::kModelPath, openai::describe_model, &openai::kDialect},
    {"POST", "/v1/completions", openai::complete_text, &openai::kDialect, Work::generate},
    {"POST", "/v1/chat/completions", openai::complete_chat, &openai::kDialect, Work::generate},
    {"POST", "/tokenize", openai::tokenize, &openai::kDialect, Work::read},
    {"POST", "/detokenize", openai::detokenize, &openai::kDialect, Work::read},
};

}  // namespace

const HttpRoute* find_route(std::string_view path) {
  path = http::without_final_slash(path);
  for (const HttpRoute& route : kRoutes) {
    const bool is_prefix = route.path != "/" && route.path.ends_with('/');
    if (is_prefix ? path.starts_with(route.path) : path == route.path) return &route;
  }
  return nullptr;
}

core::ApiError no_route(std::string_view path) {
  const std::string versioned = fmt::format("/v1{}", http::without_final_slash(path));
  const char* advice = std::ranges::count(kRoutes, versioned, &HttpRoute::path) > 0
                           ? "the client's base URL must end in /v1"
                           : "text comes from /v1/chat/completions and /v1/completions";
  return {404, fmt::format("there is no route {:.200}; {}", path, advice)};
}

}  // namespace cleave::server
