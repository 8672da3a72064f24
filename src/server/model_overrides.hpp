#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/core/fields.hpp"
#include "server/core/served_model.hpp"

namespace cleave::server {

/// What the flags of `serve` change in a model's own defaults.
class ModelOverrides {
 public:
  // Each takes its flag's JSON, and throws an Error for what it could not apply.
  void set_generation_config(const std::string& text);
  void set_chat_template_kwargs(const std::string& text);

  /// Throws if the model's chat template refuses the variables.
  core::ServedModel applied_to(core::ServedModel model) const;

 private:
  std::optional<core::Fields> generation_config_;
  std::shared_ptr<const OrderedJson> template_kwargs_;
  int max_new_tokens_ = core::kNoLimit;
};

}  // namespace cleave::server
