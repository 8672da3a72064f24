#include "server/model_overrides.hpp"

#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "server/core/prompt.hpp"
#include "server/core/sampling_fields.hpp"

namespace cleave::server {
namespace {

/// Why the model refuses the simplest chat, if it does.
std::optional<std::string> refusal_to_chat(const core::ServedModel& model) try {
  core::chat_prompt(model, {.messages = OrderedJson::array({{{"role", "user"}, {"content", "Hello"}}})});
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

}  // namespace

void ModelOverrides::set_generation_config(const std::string& text) {
  core::Fields config = core::Fields::parse(text, "its value");
  core::read_sampling_options(config, {});  // to refuse a bad value before the model loads
  max_new_tokens_ = config.integer("max_new_tokens", 1).value_or(core::kNoLimit);
  if (const std::vector<std::string> unknown = config.unread(); !unknown.empty()) {
    throw Error(
        "{} is not one of temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty, "
        "frequency_penalty and max_new_tokens",
        unknown.front());
  }
  generation_config_ = std::move(config);
}

void ModelOverrides::set_chat_template_kwargs(const std::string& text) {
  template_kwargs_ = std::make_shared<const OrderedJson>(core::Fields::parse(text, "its value").json());
}

core::ServedModel ModelOverrides::applied_to(core::ServedModel model) const {
  if (std::optional<core::Fields> config = generation_config_) {
    model.sampling_defaults = core::read_sampling_options(*config, model.sampling_defaults);
  }
  // As in vLLM, it also bounds the requests that ask for more.
  if (max_new_tokens_ != core::kNoLimit) model.max_new_tokens = model.max_reply_tokens = max_new_tokens_;
  if (template_kwargs_) {
    const bool could_chat = !refusal_to_chat(model);
    model.template_defaults = template_kwargs_;
    if (const auto refusal = refusal_to_chat(model); refusal && could_chat)
      throw Error("--default-chat-template-kwargs would fail every chat: {}", *refusal);
  }
  return model;
}

}  // namespace cleave::server
