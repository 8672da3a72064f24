#include "text/tokenizer/normalizer.hpp"

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/unicode.hpp"

namespace cleave::bpe {
namespace {

Normalizer::Step normal_form(NormalForm form) {
  return [form](std::string_view text) { return to_normal_form(text, form); };
}

Normalizer::Step read_prepend(const Field& step) {
  return [prefix = std::string(step["prepend"].text())](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Normalizer::Step read_strip(const Field& step) {
  return [left = step["strip_left"].flag(), right = step["strip_right"].flag()](std::string_view text) {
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
  if (type == "Lowercase") return lowercase;
  if (type == "Prepend") return read_prepend(step);
  if (type == "Replace") return read_replace(step);
  if (type == "Strip") return read_strip(step);
  step["type"].refuse("NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace, Strip and Sequence");
}

}  // namespace

Normalizer::Normalizer(const Field& component) {
  for (const Field& step : flatten_sequence(component, "normalizers")) steps_.push_back(read_step(step));
}

std::string Normalizer::apply(std::string_view text) const {
  std::string normal(text);
  for (const Step& step : steps_) normal = step(normal);
  return normal;
}

Normalizer::Step read_replace(const Field& step) {
  const Pattern pattern = read_pattern(step["pattern"]);
  const std::string content(step["content"].text());
  return [pattern, content](std::string_view text) { return replace_all(text, pattern, content); };
}

}  // namespace cleave::bpe
