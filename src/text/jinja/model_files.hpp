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

/// Reads a GGUF file's own. In a folder, it searches the same files as transformers, in the same order.
TemplateSources find_templates(const std::filesystem::path& model_path);

/// The text of `bos_token`, `eos_token` and the like, by name.
Dict read_special_tokens(const std::filesystem::path& model_path);

}  // namespace cleave::jinja
