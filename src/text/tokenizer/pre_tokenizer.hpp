#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/budget.hpp"
#include "text/tokenizer/field.hpp"

namespace cleave::tokenizer {

/// A stretch of the text that is being encoded.
struct Piece {
  std::string_view text;
  /// Nothing came before it, not even an added token.
  bool is_first;

  Piece slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), is_first && begin == 0};
  }
};

/// The piece is never empty, and its text lasts only for the call.
using PieceSink = std::function<void(Piece)>;

/// Cuts text into the words within which BPE merges, spelled as the vocabulary spells them.
class PreTokenizer {
 public:
  using Step = std::function<void(Piece, Budget&, const PieceSink&)>;

  explicit PreTokenizer(const Field& component);

  void split(Piece piece, Budget& budget, const PieceSink& on_word) const {
    run_from(0, piece, budget, on_word);
  }

 private:
  void run_from(std::size_t step, Piece piece, Budget& budget, const PieceSink& on_word) const;

  std::vector<Step> steps_;
};

/// The settings that the pre-tokenizer and the decoder of this name share.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Field& step);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

}  // namespace cleave::tokenizer
