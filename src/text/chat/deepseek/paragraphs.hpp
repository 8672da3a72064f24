#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "text/chat/deepseek/encoding.hpp"
#include "text/chat/deepseek/python_constants.hpp"

namespace cleave::chat::deepseek {

/// The instructions that the prompt has for tools, response formats and reasoning effort. They differ between
/// releases, so they are read from the checkpoint's own encoder. Most prompts need none, so a missing or
/// broken file is an Error only when one is used.
class Paragraphs {
 public:
  Paragraphs(const std::filesystem::path& model_folder, const Encoding& encoding);

  /// `schemas` has a line of JSON for each tool.
  std::string tools(std::string_view schemas) const;
  std::string response_format(std::string_view schema) const;
  /// `level` is low, high or max. Not every level has a paragraph.
  std::string effort(std::string_view level) const;

 private:
  template <typename Read>
  std::string read(std::string_view purpose, const Read& from_constants) const;

  const Encoding& encoding_;
  std::optional<PythonConstants> constants_;
  std::string failure_;  // why `constants_` is empty
};

}  // namespace cleave::chat::deepseek
