#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "base/token.hpp"
#include "engine/engine.hpp"
#include "server/api_error.hpp"
#include "server/http.hpp"
#include "text/tokenizer/tokenizer.hpp"

// The JSON of the responses other than completions.
namespace cleave::server {

OrderedJson rank_json(const RankStatus& rank);

HttpResponse error_response(const ApiError& error);

std::string model_body(const std::string& name, std::int64_t created, int max_model_len);
std::string models_body(const std::string& name, std::int64_t created, int max_model_len);
std::string cluster_body(bool is_ready, const std::string& awaited, const std::vector<RankStatus>& ranks);
std::string tokenize_body(const std::vector<TokenId>& tokens, std::optional<int> max_model_len);
/// Throws past `max_bytes`, as a token may spell a hundred times the bytes of its id.
Cord detokenize_body(const tokenizer::Tokenizer& tokenizer, const std::vector<TokenId>& tokens,
                     std::int64_t max_bytes);

}  // namespace cleave::server
