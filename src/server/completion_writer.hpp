#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/choice_draft.hpp"

namespace cleave::server {

struct Usage {
  std::int64_t prompt_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t reasoning_tokens = 0;
};

/// Writes the response to one completion request, whole or as the chunks of a stream.
class CompletionWriter {
 public:
  /// Both outlive the writer.
  CompletionWriter(const CompletionRequest& request, const ServedModel& model);

  Cord whole(std::vector<ChoiceDraft> choices, const Usage& usage) const;
  std::vector<Cord> chunks(int choice, ChoiceDraft draft, bool is_first, const Usage& so_far) const;
  Cord usage_chunk(const Usage& usage) const;

 private:
  Cord chunk(int choice, ChoiceDraft draft, bool is_first, const Usage& so_far) const;
  Cord envelope(Cord choices, bool is_first, const OrderedJson* usage) const;
  void write_choice(int index, ChoiceDraft draft, bool is_first, Cord& json) const;
  OrderedJson write_message(int index, const reply::Reply& reply, bool is_first) const;
  OrderedJson write_usage(const Usage& usage) const;

  const CompletionRequest& request_;
  const ServedModel& model_;
  std::uint64_t nonce_;  // in the ids of the response and its calls
  std::string id_;
  std::int64_t created_;
};

}  // namespace cleave::server
