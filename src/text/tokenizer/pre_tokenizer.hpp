#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/budget.hpp"
#include "text/tokenizer/field.hpp"
#include "text/tokenizer/pattern.hpp"

namespace cleave::tokenizer {

/// How ByteLevel splits a text.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// A slice of the text that is being encoded.
struct Piece {
  std::string_view text;
  bool is_first;  // it starts the whole text, with not even an added token before it

  Piece slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), is_first && begin == 0};
  }
};

/// The piece is never empty, and its text lasts only for the call.
using PieceSink = std::function<void(Piece)>;

/// The `pre_tokenizer` component. It splits text into the words that BPE merges within, and maps them to the
/// vocabulary's alphabet (ByteLevel or Metaspace).
class PreTokenizer {
 public:
  using Step = std::function<void(Piece, Budget&, const PieceSink&)>;

  explicit PreTokenizer(const Field& component);
  /// Isolates the matches of each pattern in turn, and then maps the words as ByteLevel does.
  explicit PreTokenizer(const std::vector<Pattern>& patterns);

  void split(Piece piece, Budget& budget, const PieceSink& on_word) const {
    run_from(0, piece, budget, on_word);
  }

 private:
  void run_from(std::size_t step, Piece piece, Budget& budget, const PieceSink& on_word) const;

  std::vector<Step> steps_;
};

/// The settings shared by the Metaspace pre-tokenizer and the Metaspace decoder.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Field& step);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

}  // namespace cleave::tokenizer
