#include "text/tokenizer/pre_tokenizer.hpp"

#include <utility>

#include "text/tokenizer/byte_spelling.hpp"
#include "text/tokenizer/unicode.hpp"

namespace cleave::tokenizer {
namespace {

using Step = PreTokenizer::Step;

/// `tokenizers`' SplitDelimiterBehavior.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Field& field) {
  const std::string_view name = field.text();
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  field.refuse("Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous");
}

bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous: return !left_is_delimiter && right_is_delimiter;
    case Behavior::merged_with_next: return left_is_delimiter && !right_is_delimiter;
    case Behavior::contiguous: return left_is_delimiter == right_is_delimiter;
    default: return false;
  }
}

/// The Split step. The delimiters are the matches or, with `invert`, the text between them.
Step splitter(Pattern delimiter, Behavior behavior, bool invert = false) {
  return
      [pattern = std::move(delimiter), behavior, invert](Piece piece, Budget& budget, const PieceSink& sink) {
        Match open{0, 0};
        bool ends_in_delimiter = false;
        const auto close = [&] {
          const bool is_removed = behavior == Behavior::removed && ends_in_delimiter;
          if (open.begin < open.end && !is_removed) sink(piece.slice(open.begin, open.end));
          open.begin = open.end;
        };
        const auto advance = [&](std::size_t end, bool is_delimiter) {
          if (!joins(behavior, ends_in_delimiter, is_delimiter)) close();
          open.end = end;
          ends_in_delimiter = is_delimiter;
        };
        for (const auto [begin, end] : pattern(piece.text, budget)) {
          if (open.end < begin) advance(begin, invert);
          advance(end, !invert);
        }
        if (open.end < piece.text.size()) advance(piece.text.size(), invert);
        close();
      };
}

void add_prefix_space(Piece piece, Budget& budget, const PieceSink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  budget.grow(0, 1);
  sink({std::string(" ").append(piece.text), piece.is_first});
}

void map_to_byte_level(Piece piece, Budget& budget, const PieceSink& sink) {
  const std::string text = to_byte_level(piece.text);
  budget.grow(piece.text.size(), text.size());
  sink({text, piece.is_first});
}

void add_byte_level(const Field& step, std::vector<Step>& steps) {
  if (step["add_prefix_space"].flag()) steps.emplace_back(add_prefix_space);
  if (step["use_regex"].flag_or(true))
    steps.push_back(splitter(regex_pattern(kGpt2Words), Behavior::isolated));
  steps.emplace_back(map_to_byte_level);
}

void add_metaspace(const Field& step, std::vector<Step>& steps) {
  const Metaspace meta(step);
  steps.emplace_back(
      [meta, space = literal_pattern(" ")](Piece piece, Budget& budget, const PieceSink& sink) {
        std::string text = replace_all(piece.text, space, meta.replacement, budget);
        const bool prepends = meta.prepend == Metaspace::Prepend::always ||
                              (meta.prepend == Metaspace::Prepend::first && piece.is_first);
        if (prepends && !text.starts_with(meta.replacement)) {
          budget.grow(0, meta.replacement.size());
          text.insert(0, meta.replacement);
        }
        sink({text, piece.is_first});
      });
  if (step["split"].flag_or(true)) {
    steps.push_back(splitter(literal_pattern(meta.replacement), Behavior::merged_with_next));
  }
}

void add_step(const Field& step, std::vector<Step>& steps) {
  const std::string_view type = step["type"].text();
  if (type == "ByteLevel") {
    add_byte_level(step, steps);
  } else if (type == "Metaspace") {
    add_metaspace(step, steps);
  } else if (type == "Split") {
    steps.push_back(
        splitter(read_pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].flag()));
  } else if (type == "Digits") {
    const Behavior behavior = step["individual_digits"].flag() ? Behavior::isolated : Behavior::contiguous;
    steps.push_back(splitter(character_pattern(is_number), behavior));
  } else if (type == "Punctuation") {
    const Behavior behavior =
        step["behavior"].is_set() ? read_behavior(step["behavior"]) : Behavior::isolated;
    steps.push_back(splitter(character_pattern(is_punctuation), behavior));
  } else {
    step["type"].refuse("ByteLevel, Metaspace, Split, Digits, Punctuation and Sequence");
  }
}

Metaspace::Prepend read_prepend_scheme(const Field& field) {
  const std::string_view name = field.text();
  if (name == "always") return Metaspace::Prepend::always;
  if (name == "first") return Metaspace::Prepend::first;
  if (name == "never") return Metaspace::Prepend::never;
  field.refuse("always, first and never");
}

}  // namespace

PreTokenizer::PreTokenizer(const Field& component) {
  for (const Field& step : flatten_sequence(component, "pretokenizers")) add_step(step, steps_);
}

PreTokenizer::PreTokenizer(const std::vector<Pattern>& patterns) {
  for (const Pattern& pattern : patterns) steps_.push_back(splitter(pattern, Behavior::isolated));
  steps_.emplace_back(map_to_byte_level);
}

void PreTokenizer::run_from(std::size_t step, Piece piece, Budget& budget, const PieceSink& on_word) const {
  if (step == steps_.size()) {
    on_word(piece);
  } else {
    const auto next = [&](Piece part) { run_from(step + 1, part, budget, on_word); };
    budget.check_time();
    steps_[step](piece, budget, std::cref(next));  // By reference, a std::function does not allocate.
  }
}

Metaspace::Metaspace(const Field& step) : replacement(step["replacement"].character()) {
  if (step["prepend_scheme"].is_set()) prepend = read_prepend_scheme(step["prepend_scheme"]);
  if (!step["add_prefix_space"].flag_or(true)) prepend = Prepend::never;  // Older files use this key.
}

}  // namespace cleave::tokenizer
