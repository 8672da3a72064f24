#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "text/chat/dsv4/python_constants.hpp"

namespace cleave::chat::dsv4 {

/// The instructions that the prompt has for tools, response formats and reasoning effort. They differ between
/// releases, so they are read from the checkpoint's encoding_dsv4.py. Most prompts need none, so a missing or
/// broken file is an Error only when one is used.
class Paragraphs {
 public:
  explicit Paragraphs(const std::filesystem::path& model_folder);

  /// `schemas` has a line of JSON for each tool.
  std::string tools(std::string_view schemas) const;
  std::string response_format(std::string_view schema) const;
  /// `level` is low, high or max. Not every level has a paragraph.
  std::string effort(std::string_view level) const;

 private:
  template <typename Read>
  std::string read(std::string_view purpose, const Read& from_constants) const;

  std::optional<PythonConstants> constants_;
  std::string failure_;  // why `constants_` is empty
};

}  // namespace cleave::chat::dsv4
