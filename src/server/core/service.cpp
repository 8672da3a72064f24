#include "server/core/service.hpp"

#include <utility>

#include "base/log.hpp"
#include "server/http/url.hpp"

namespace cleave::core {

Service::Service(ServedModel model, Engine& engine, const CompletionLimits& limits, std::uint64_t seed,
                 bool logs_requests)
    : model_(std::move(model)),
      engine_(engine),
      seeds_(seed),
      monitor_(model_.name, /*can_chat=*/model_.tokenizer && model_.chat_encoder, engine, logs_requests),
      responses_(limits.stored_bytes),
      completions_(monitor_, limits) {}

ApiError Service::not_ready() const {
  const std::string awaited = engine_.awaited();
  return {503, fmt::format("the model is not ready{}{}; /v1/cluster shows the state of each rank",
                           awaited.empty() ? "" : ": waiting for ", awaited)};
}

void Service::require_model(const std::string& name, std::string_view param) const {
  if (model_.has_name(name)) return;
  throw ApiError(404,
                 fmt::format("the model '{:.200}' does not exist; this server has '{}'", name, model_.name),
                 Fault::unknown_model, param);
}

std::string Service::model_name_in(const Call& call) const {
  // The name of a folder may end in a slash of its own.
  std::string name = call.resource;
  if (!model_.has_name(name)) name = http::without_final_slash(call.resource);
  require_model(name, "model");
  return name;
}

CompletionRequest Service::new_request(const Call& call, const FieldNames& names) {
  const EngineLimits engine_limits = engine_.limits();
  CompletionRequest request{.model = &model_,
                            .engine_limits = engine_limits,
                            .limits = limits(),
                            .must_be_quick = call.must_be_quick,
                            .names = names,
                            .max_tokens = model_.max_new_tokens.value_or(kNoLimit),
                            .sampling = model_.sampling_defaults,
                            .text = {.stop_tokens = model_.stop_tokens_below(engine_limits.vocab_size)},
                            .cache_namespace = cache_namespace_of(call.client.value_or(""))};
  const std::lock_guard lock(seeds_mutex_);
  request.default_seed = seeds_();
  return request;
}

void Service::log_unknown(const Fields& fields) {
  constexpr std::size_t kMaxLoggedFields = 100;
  for (const std::string& name : fields.unread()) {
    const std::lock_guard lock(logged_mutex_);
    if (logged_fields_.size() < kMaxLoggedFields && logged_fields_.insert(name).second) {
      log::warning("ignoring the unknown request field {}", name);
    }
  }
}

}  // namespace cleave::core
