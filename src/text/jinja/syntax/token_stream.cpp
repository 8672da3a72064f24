#include "text/jinja/syntax/token_stream.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "text/jinja/limits.hpp"

namespace cleave::jinja {

TokenStream::DepthGuard::DepthGuard(TokenStream& stream) : stream_(stream) {
  if (stream.depth_ == kMaxSyntaxDepth) throw_syntax_error(stream.line(), "the template nests too deeply");
  ++stream.depth_;
}

const Token& TokenStream::peek(std::size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& TokenStream::next() {
  const Token& token = peek();
  if (token.kind != TokenKind::end) ++position_;
  return token;
}

bool TokenStream::at(std::string_view word, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::name || token.kind == TokenKind::symbol) && token.text == word;
}

bool TokenStream::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void TokenStream::require(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
}

const std::string& TokenStream::require(TokenKind kind, std::string_view description) {
  if (!at(kind)) fail_expecting(description);
  return next().text;
}

bool TokenStream::has_passed_name(std::string_view name, std::size_t since_position) const {
  return std::any_of(tokens_.begin() + since_position, tokens_.begin() + position_,
                     [&](const Token& token) { return token.kind == TokenKind::name && token.text == name; });
}

void TokenStream::fail_expecting(std::string_view description) const {
  const std::string found =
      at(TokenKind::end) ? "the end of the template" : fmt::format("'{:.40}'", peek().text);
  throw_syntax_error(line(), fmt::format("expected {}, but found {}", description, found));
}

}  // namespace cleave::jinja
