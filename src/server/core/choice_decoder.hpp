#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/generation.hpp"
#include "server/core/prompt.hpp"
#include "server/core/stop_filter.hpp"
#include "text/reply/reply_parser.hpp"
#include "text/tokenizer/incremental_decoder.hpp"

namespace cleave::core {

constexpr std::size_t kMaxStopStrings = 256;

/// How a choice's tokens become text, and where that text ends.
struct TextOptions {
  std::vector<std::string> stop_strings;
  std::vector<TokenId> stop_tokens;
  int min_tokens = 0;       // no stop string ends the text within this many
  bool keeps_stop = false;  // shows the stop string or token that ends the text
  bool skip_special_tokens = true;
  reply::ReplyFormat reply_format;
  bool shows_reasoning = true;
};

struct PlacedToken {
  ScoredToken token;
  std::int64_t text_offset = 0;  // in characters, from the start of the choice's text
};

/// What is new in one choice. A whole choice is its deltas appended, so it equals the stream.
struct ChoiceDelta {
  reply::Reply reply;  // a text completion has only content
  std::vector<PlacedToken> tokens;
  int reasoning_tokens = 0;  // among `tokens`
  FinishReason finish = FinishReason::none;
  bool has_called = false;       // a tool, in this delta or before
  std::string_view stop_string;  // that finished the choice, if one did

  bool has_output() const { return !tokens.empty() || finish != FinishReason::none; }
};

/// Turns the engine's updates for one request into text. Without a tokenizer, the text is empty.
class ChoiceDecoder {
 public:
  /// `options` outlives the decoder.
  ChoiceDecoder(const ServedModel& model, const Prompt& prompt, const TextOptions& options);
  /// A decoder for another choice, without decoding the prompt again. Only before the first `push`.
  ChoiceDecoder sibling() const;

  /// A stop string, or the end of the only tool call allowed, finishes the choice before the engine does. The
  /// caller then cancels the request.
  ChoiceDelta push(GenerationUpdate update);

 private:
  explicit ChoiceDecoder(const TextOptions& options);

  void add_token(ScoredToken token, ChoiceDelta& delta);
  void add_text(const std::string& text, ChoiceDelta& delta);
  void add_parts(reply::Reply parts, ChoiceDelta& delta);
  bool has_stopped() const { return stop_filter_.has_stopped() || parser_.has_ended(); }

  const TextOptions& options_;
  std::optional<tokenizer::IncrementalDecoder> decoder_;
  std::vector<std::pair<TokenId, std::string_view>> markers_;
  reply::ReplyParser parser_;
  StopFilter stop_filter_;
  int generated_ = 0;
  std::int64_t characters_ = 0;
};

}  // namespace cleave::core
