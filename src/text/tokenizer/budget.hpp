#pragma once

#include <cstddef>
#include <optional>

#include "base/processor_deadline.hpp"

namespace cleave::tokenizer {

/// What a tokenizer may spend on one text, or on its own tokens. Its file comes with a download, and can
/// chain steps that each double the text or search it without end. Both functions throw an Error at the
/// limit.
class Budget {
 public:
  explicit Budget(std::size_t text_bytes);

  /// For a step that turns so many bytes into so many.
  void grow(std::size_t from_bytes, std::size_t to_bytes);
  void check_time();
  bool is_out_of_time();

 private:
  std::size_t growth_left_bytes_;
  double seconds_;
  /// From the first check on, as setting it takes a system call, and a chat may hold a million short texts.
  std::optional<ProcessorDeadline> deadline_;
};

}  // namespace cleave::tokenizer
