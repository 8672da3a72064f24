#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/fields.hpp"
#include "server/served_model.hpp"

namespace cleave::server {

/// What the flags of `serve` change in a model's own defaults.
class ModelOverrides {
 public:
  // Each takes its flag's JSON, and throws an Error for what it could not apply.
  void set_generation_config(const std::string& text);
  void set_chat_template_kwargs(const std::string& text);

  /// Throws if the model's chat template refuses the variables.
  ServedModel applied_to(ServedModel model) const;
  /// As in vLLM, an overriding `max_new_tokens` also bounds the requests that ask for more.
  int max_reply_tokens() const { return max_reply_tokens_; }

 private:
  std::optional<Fields> generation_config_;
  std::shared_ptr<const OrderedJson> template_kwargs_;
  int max_reply_tokens_ = kNoLimit;
};

}  // namespace cleave::server
