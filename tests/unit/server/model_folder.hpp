#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/temporary_folder.hpp"
#include "server/core/served_model.hpp"

namespace cleave::server {

constexpr TokenId kBos = 0;
constexpr TokenId kEos = 1;
constexpr TokenId kSpace = 258;
constexpr TokenId kDef = 259;  // "DEF"
constexpr TokenId kHi = 260;   // "HI"
constexpr TokenId kPadding = 270;

constexpr TokenId byte_token(unsigned char byte) { return 2 + byte; }
std::vector<TokenId> byte_tokens(std::string_view bytes);

/// A temporary folder with a tokenizer in Mixtral's manner, which spells all but the tokens above in bytes.
class ModelFolder : public TemporaryFolder {
 public:
  ModelFolder();

  void remove(const std::string& name) const { std::filesystem::remove(path() / name); }
  core::ServedModel load(std::string_view config = "{}", bool tokenizer_required = true) const;
  core::ServedModel load_without_template(std::string_view model_type) const;
};

}  // namespace cleave::server
