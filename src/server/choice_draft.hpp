#pragma once

#include <cstdint>

#include "server/choice_decoder.hpp"
#include "server/completion_request.hpp"
#include "server/cord.hpp"

namespace cleave::server {

/// A choice on its way to a response: all of it, or one chunk of a stream. What there is of each token is
/// kept as the JSON that will be sent, so a draft takes the memory of its text and no more.
class ChoiceDraft {
 public:
  /// Both outlive the draft.
  ChoiceDraft(const CompletionRequest& request, const ServedModel& model)
      : request_(&request), model_(&model) {}

  void add_text(reply::Reply reply);
  /// Nothing predicts the first token of a prompt, so it has no score.
  void add_logprobs(const PlacedToken& placed, bool is_scored);
  void add_prompt_ids(const Prompt& prompt);
  void add(ChoiceDelta delta);

  /// The bytes that it will add to a response, but for a small frame.
  std::int64_t size() const;
  const reply::Reply& reply() const { return reply_; }
  /// Moves the members that follow the text, from `logprobs` on, to the end of a choice's object.
  void move_details_to(Cord& json);

 private:
  const CompletionRequest* request_;
  const ServedModel* model_;
  reply::Reply reply_;
  std::int64_t text_bytes_ = 0;
  FinishReason finish_ = FinishReason::none;
  bool has_called_ = false;
  bool has_news_ = false;
  // The items of JSON lists. A chat has only one list of log-probabilities, and a text completion four.
  Cord logprobs_;
  Cord names_;
  Cord alternatives_;
  Cord offsets_;
  Cord prompt_ids_;
  Cord ids_;
};

}  // namespace cleave::server
