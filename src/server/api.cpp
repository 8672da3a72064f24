#include "server/api.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <exception>
#include <string_view>
#include <utility>

#include <malloc.h>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "server/prompt_fields.hpp"
#include "server/responses.hpp"
#include "server/sampling_fields.hpp"
#include "server/unimplemented_fields.hpp"

namespace cleave::server {
namespace {

constexpr std::size_t kMaxSmallBodyBytes = 64 << 10;
constexpr std::size_t kMaxMediumBodyBytes = 1 << 20;
constexpr std::size_t kMaxLoggedFields = 100;
constexpr std::string_view kModelPath = "/v1/models/";

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool may_be_escape = text[i] == '%' && i + 2 < text.size();
    const auto byte = may_be_escape ? parse_number<unsigned char>(text.substr(i + 1, 2), 16) : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text[i];
    if (byte) i += 2;
  }
  return decoded;
}

std::string_view without_final_slash(std::string_view path) {
  return path.size() > 1 && path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

ApiError shutting_down() { return {503, "the server is shutting down"}; }

HttpResponse with_header(HttpResponse response, std::string name, std::string_view value) {
  response.headers.emplace_back(std::move(name), value);
  return response;
}

}  // namespace

Api::Api(const ServedModel& model, Engine& engine, const ServerOptions& options)
    : model_(options.overrides.applied_to(model)),
      engine_(engine),
      limits_(options.limits),
      max_reply_tokens_(options.overrides.max_reply_tokens()),
      access_(options),
      started_(std::time(nullptr)),
      seeds_(options.seed.value_or(random_seed())),
      monitor_(model_, engine),
      completions_(model_, monitor_.meter(), limits_) {
  // Left to itself, glibc raises both after one huge prompt, and each thread then keeps up to 64 MiB.
  for (const int threshold : {M_MMAP_THRESHOLD, M_TRIM_THRESHOLD}) ::mallopt(threshold, kMaxMediumBodyBytes);
}

void Api::stop() {
  stopping_ = true;
  for (TaskQueue* readers : {&small_readers_, &medium_readers_, &large_readers_}) readers->stop();
  completions_.stop(shutting_down());
}

void Api::serve(HttpRequest request, const std::shared_ptr<HttpReply>& reply) {
  struct Route {
    std::string_view method;
    std::string_view path;
    Handler handler;
    bool needs_key = true;
    bool generates = false;
  };
  static constexpr std::array kRoutes = {
      Route{"GET", "/", &Api::page, /*needs_key=*/false},
      Route{"GET", "/metrics", &Api::metrics, /*needs_key=*/false},
      Route{"GET", "/v1/status", &Api::status},
      Route{"GET", "/health", &Api::health, /*needs_key=*/false},
      Route{"GET", "/v1/models", &Api::models},
      Route{"GET", kModelPath, &Api::model},
      Route{"GET", "/v1/cluster", &Api::cluster},
      Route{"POST", "/v1/completions", &Api::complete_text, /*needs_key=*/true, /*generates=*/true},
      Route{"POST", "/v1/chat/completions", &Api::complete_chat, /*needs_key=*/true, /*generates=*/true},
      Route{"POST", "/tokenize", &Api::tokenize},
      Route{"POST", "/detokenize", &Api::detokenize},
  };
  const std::string_view path = without_final_slash(request.path);
  const auto route =
      std::ranges::find(kRoutes, path.starts_with(kModelPath) ? kModelPath : path, &Route::path);
  const bool found = route != kRoutes.end();
  const std::optional<std::string> client = access_.client_of(request);
  reply->add_headers(access_.cors_headers(request));

  if (const std::optional<ApiError> forbidden = access_.forbids(request)) {
    reply->send(refusal(*forbidden));
  } else if (Access::is_preflight(request)) {
    reply->send({.content_type = "text/plain"});
  } else if ((!found || route->needs_key) && !client) {
    const ApiError error(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'", {},
                         "invalid_api_key");
    reply->send(with_header(refusal(error), "WWW-Authenticate", "Bearer"));
  } else if (!found) {
    const bool lacks_version = std::ranges::count(kRoutes, fmt::format("/v1{}", path), &Route::path) > 0;
    const char* advice = lacks_version ? "the client's base URL must end in /v1"
                                       : "text comes from /v1/chat/completions and /v1/completions";
    reply->send(refusal({404, fmt::format("there is no route {:.200}; {}", request.path, advice)}));
  } else if (request.method != route->method) {
    const ApiError error(405,
                         fmt::format("{} takes {}, not {:.20}", route->path, route->method, request.method));
    reply->send(with_header(refusal(error), "Allow", route->method));
  } else if (route->generates && completions_.is_full()) {
    reply->send(refusal(completions_.queue_is_full()));
  } else if (route->method == "GET") {
    run(route->handler, {std::move(request), reply, client});
  } else {
    TaskQueue& readers = readers_for(request);
    Task task = [this, route, call = Call{std::move(request), reply, client}] { run(route->handler, call); };
    if (!readers.push(std::move(task))) reply->send(refusal(shutting_down()));
  }
}

HttpResponse Api::refusal(const ApiError& error) {
  monitor_.count_refusal(error.status);
  return error_response(error);
}

void Api::return_memory() {
  large_readers_.push([] { ::malloc_trim(0); });
}

TaskQueue& Api::readers_for(const HttpRequest& request) {
  if (request.body.size() <= kMaxSmallBodyBytes) return small_readers_;
  return request.body.size() <= kMaxMediumBodyBytes ? medium_readers_ : large_readers_;
}

void Api::run(Handler handler, const Call& call) {
  if (call.reply->is_abandoned()) return;
  try {
    if (stopping_) throw shutting_down();
    (this->*handler)(call);
  } catch (const ApiError& error) {
    call.reply->send(refusal(error));
  } catch (const Error& error) {
    call.reply->send(refusal({400, error.what()}));
  } catch (const std::exception& error) {
    log::warning("{} failed: {}", quote(call.request.path), quote(error.what(), /*max_bytes=*/500));
    call.reply->send(refusal({500, describe_failure(error)}));
  }
}

void Api::health(const Call& call) {
  if (!engine_.is_ready()) throw not_ready();
  call.reply->send({.body = R"({"status":"ok"})"});
}

void Api::models(const Call& call) {
  if (!engine_.is_ready()) throw not_ready();
  call.reply->send({.body = models_body(model_.name, started_, engine_.limits().max_model_len)});
}

void Api::model(const Call& call) {
  const std::string name = percent_decoded(std::string_view(call.request.path).substr(kModelPath.size()));
  // The name of a folder may end in a slash of its own.
  if (without_final_slash(name) != model_.name) require_model(name);
  if (!engine_.is_ready()) throw not_ready();
  call.reply->send({.body = model_body(model_.name, started_, engine_.limits().max_model_len)});
}

void Api::cluster(const Call& call) {
  call.reply->send({.body = cluster_body(engine_.is_ready(), engine_.awaited(), engine_.ranks())});
}

void Api::complete(Endpoint endpoint, const Call& call) {
  if (!engine_.takes_requests()) throw not_ready();
  Fields fields = read_body(call);
  const RequestTerms terms{.engine = engine_.limits(),
                           .server = limits_,
                           .max_reply_tokens = max_reply_tokens_,
                           .client = call.client.value_or(""),
                           .default_seed = next_seed()};
  CompletionRequest request = read_completion_request(endpoint, fields, model_, terms);
  log_unknown(fields);
  completions_.start(std::move(request), call.reply);
}

void Api::tokenize(const Call& call) {
  Fields fields = read_body(call);
  refuse_unimplemented(fields);
  const bool is_chat = fields.find("messages") != nullptr;
  if (is_chat && fields.find("prompt") != nullptr) {
    throw invalid_parameter("prompt", "and 'messages' cannot both be given");
  }
  const Prompt prompt =
      is_chat ? read_chat_prompt(fields, model_, read_tool_choice(fields)) : read_text_prompt(fields, model_);
  log_unknown(fields);
  const auto context =
      engine_.takes_requests() ? std::optional(engine_.limits().max_model_len) : std::nullopt;
  call.reply->send({.body = tokenize_body(prompt.tokens, context)});
}

void Api::detokenize(const Call& call) {
  Fields fields = read_body(call);
  const auto tokens =
      fields.tokens("tokens", engine_.takes_requests() ? engine_.limits().vocab_size : kNoLimit);
  if (!tokens) throw invalid_parameter("tokens", "is required");
  log_unknown(fields);
  call.reply->send({.body = detokenize_body(model_.require_tokenizer(), *tokens, limits_.reply_bytes)});
}

ApiError Api::not_ready() const {
  const std::string awaited = engine_.awaited();
  return {503, fmt::format("the model is not ready{}{}; /v1/cluster shows the state of each rank",
                           awaited.empty() ? "" : ": waiting for ", awaited)};
}

void Api::require_model(const std::string& name) const {
  if (name == model_.name) return;
  throw ApiError(404,
                 fmt::format("the model '{:.200}' does not exist; this server has '{}'", name, model_.name),
                 "model", "model_not_found");
}

Fields Api::read_body(const Call& call) const {
  Fields fields = Fields::parse(call.request.body, "the request's body");
  // Some clients send an empty name where their user gave none.
  if (const std::string name = fields.string("model").value_or(""); !name.empty()) require_model(name);
  return fields;
}

std::uint64_t Api::next_seed() {
  const std::lock_guard lock(seeds_mutex_);
  return seeds_();
}

void Api::log_unknown(const Fields& fields) {
  for (const std::string& name : fields.unread()) {
    const std::lock_guard lock(logged_mutex_);
    if (logged_fields_.size() < kMaxLoggedFields && logged_fields_.insert(name).second) {
      log::warning("ignoring the unknown request field {}", name);
    }
  }
}

}  // namespace cleave::server
