#pragma once

#include <cstdint>

#include "server/http/cord.hpp"
#include "server/openai/request.hpp"

namespace cleave::openai {

using http::Cord;

/// A choice in a response: all of it, or one chunk of a stream. Each token's details are kept as the JSON
/// that will be sent, so they take no more memory than that text.
class ChoiceJson {
 public:
  /// `request` outlives it.
  explicit ChoiceJson(const Request& request) : request_(&request) {}

  void add_text(reply::Reply reply);
  /// Nothing predicts the first token of a prompt, so it has no score.
  void add_logprobs(const core::PlacedToken& placed, bool is_scored);
  void add_prompt_ids(const Prompt& prompt);
  void add(core::ChoiceDelta delta);

  /// The bytes that it will add to a response, apart from a few fixed members.
  std::int64_t size() const;
  const reply::Reply& reply() const { return reply_; }
  /// Moves the members that follow the text, from `logprobs` on, to the end of a choice's object.
  void move_details_to(Cord& json);

 private:
  const Request* request_;
  reply::Reply reply_;
  std::int64_t text_bytes_ = 0;
  FinishReason finish_ = FinishReason::none;
  bool has_called_ = false;
  bool has_delta_ = false;
  // The items of JSON lists. A chat has only one list of log-probabilities, and a text completion four.
  Cord logprobs_;
  Cord names_;
  Cord alternatives_;
  Cord offsets_;
  Cord prompt_ids_;
  Cord ids_;
};

}  // namespace cleave::openai
