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

/// A model may name several templates, of which transformers picks between these two.
struct TemplateSources {
  std::optional<TemplateSource> plain;
  std::optional<TemplateSource> tool_use;
};

/// Looks where transformers looks, in the same order.
TemplateSources find_templates(const std::filesystem::path& model_folder);

/// The text of `bos_token`, `eos_token` and the like, by name.
Dict read_special_tokens(const std::filesystem::path& model_folder);

}  // namespace cleave::jinja
