#include "text/tokenizer/post_processor.hpp"

#include <fmt/core.h>

namespace cleave::tokenizer {
namespace {

// A template can repeat a long list many times.
constexpr std::size_t kMaxTemplateTokens = 1024;

PostProcessor read_template(const Field& step, const std::function<bool(TokenId)>& is_known) {
  PostProcessor processor;
  int texts = 0;
  for (const Field& item : step["single"].elements()) {
    if (const Field text = item["Sequence"]; text.is_set()) {
      if (text["id"].text() != "A") text["id"].reject("must be \"A\" in the template for one text");
      ++texts;
      continue;
    }
    std::vector<TokenId>& side = texts == 0 ? processor.before : processor.after;
    const std::string_view name = item["SpecialToken"]["id"].text();
    for (const Field& field : step["special_tokens"][name]["ids"].elements()) {
      if (!is_known(field.id())) field.reject(fmt::format("is {}, which the vocabulary lacks", field.id()));
      side.push_back(field.id());
    }
    if (processor.before.size() + processor.after.size() > kMaxTemplateTokens) {
      step["single"].reject(fmt::format("adds more than {} tokens", kMaxTemplateTokens));
    }
  }
  if (texts != 1) step["single"].reject("must hold the text exactly once");
  return processor;
}

}  // namespace

PostProcessor read_post_processor(const Field& component, const std::function<bool(TokenId)>& is_known) {
  PostProcessor processor;
  bool has_template = false;
  for (const Field& step : flatten_sequence(component, "processors")) {
    const Field type = step["type"];
    if (type.text() == "ByteLevel") continue;  // It changes offsets, never ids.
    if (type.text() != "TemplateProcessing" || has_template) {
      type.refuse("ByteLevel, one TemplateProcessing and Sequence");
    }
    processor = read_template(step, is_known);
    has_template = true;
  }
  return processor;
}

}  // namespace cleave::tokenizer
