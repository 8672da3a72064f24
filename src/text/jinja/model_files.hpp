#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "text/jinja/value.hpp"

namespace cleave::jinja {

struct TemplateSource {
  std::filesystem::path file;
  std::string text;
};

/// Of a model's named templates, transformers only ever selects "default" or "tool_use".
struct TemplateSources {
  std::optional<TemplateSource> default_template;
  std::optional<TemplateSource> tool_use;
};

/// Searches the same files as transformers, in the same order.
TemplateSources find_templates(const std::filesystem::path& model_folder);

/// The text of `bos_token`, `eos_token` and the like, by name.
Dict read_special_tokens(const std::filesystem::path& model_folder);

}  // namespace cleave::jinja
