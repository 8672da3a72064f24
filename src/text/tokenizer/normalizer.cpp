#include "text/tokenizer/normalizer.hpp"

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/unicode.hpp"

namespace cleave::tokenizer {
namespace {

/// For a function that lengthens a text by a small factor at most, so that it can be charged afterwards.
template <typename Rewrite>
Normalizer::Step charged(Rewrite rewrite) {
  return [rewrite](std::string_view text, Budget& budget) {
    std::string result = rewrite(text);
    budget.grow(text.size(), result.size());
    return result;
  };
}

Normalizer::Step normal_form(NormalForm form) {
  return charged([form](std::string_view text) { return to_normal_form(text, form); });
}

Normalizer::Step read_prepend(const Field& step) {
  return [prefix = std::string(step["prepend"].text())](std::string_view text, Budget& budget) {
    if (text.empty()) return std::string();
    budget.grow(0, prefix.size());
    return prefix + std::string(text);
  };
}

Normalizer::Step read_strip(const Field& step) {
  return
      [left = step["strip_left"].flag(), right = step["strip_right"].flag()](std::string_view text, Budget&) {
        if (left) text = trim_start(text);
        if (right) text = trim_end(text);
        return std::string(text);
      };
}

Normalizer::Step read_step(const Field& step) {
  const std::string_view type = step["type"].text();
  if (type == "NFC") return normal_form(NormalForm::nfc);
  if (type == "NFD") return normal_form(NormalForm::nfd);
  if (type == "NFKC") return normal_form(NormalForm::nfkc);
  if (type == "NFKD") return normal_form(NormalForm::nfkd);
  if (type == "Lowercase") return charged(lowercase);
  if (type == "Prepend") return read_prepend(step);
  if (type == "Replace") return read_replace(step);
  if (type == "Strip") return read_strip(step);
  step["type"].refuse("NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip and Sequence");
}

}  // namespace

Normalizer::Normalizer(const Field& component) {
  for (const Field& step : flatten_sequence(component, "normalizers")) steps_.push_back(read_step(step));
}

std::string Normalizer::apply(std::string_view text, Budget& budget) const {
  std::string normal(text);
  for (const Step& step : steps_) {
    budget.check_time();
    normal = step(normal, budget);
  }
  return normal;
}

Normalizer::Step read_replace(const Field& step) {
  const Pattern pattern = read_pattern(step["pattern"]);
  const std::string content(step["content"].text());
  return [pattern, content](std::string_view text, Budget& budget) {
    return replace_all(text, pattern, content, budget);
  };
}

}  // namespace cleave::tokenizer
