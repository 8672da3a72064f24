#pragma once

#include <cstddef>
#include <optional>

#include "base/processor_deadline.hpp"

namespace cleave::tokenizer {

/// Limits the time and text growth of one encode, or of loading the vocabulary. A downloaded tokenizer.json
/// can chain steps that each double the text, or hold a regex that never finishes. `grow` and `check_time`
/// throw an Error at the limit.
class Budget {
 public:
  explicit Budget(std::size_t text_bytes);

  /// Charges a step that rewrites `from_bytes` of text as `to_bytes`.
  void grow(std::size_t from_bytes, std::size_t to_bytes);
  void check_time();
  bool is_out_of_time();

 private:
  std::size_t growth_left_bytes_;
  double seconds_;
  /// Starts at the first check, since that takes a system call and a chat may hold a million short texts.
  std::optional<ProcessorDeadline> deadline_;
};

}  // namespace cleave::tokenizer
