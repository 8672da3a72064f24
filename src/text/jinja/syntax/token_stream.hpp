#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/syntax/lexer.hpp"

namespace cleave::jinja {

/// The parsers' cursor over a template's tokens. A `word` is a name or symbol token, matched by its text.
class TokenStream {
 public:
  /// Held by every parsing function that can recurse, to enforce kMaxSyntaxDepth.
  class DepthGuard {
   public:
    explicit DepthGuard(TokenStream& stream);
    DepthGuard(const DepthGuard&) = delete;
    DepthGuard& operator=(const DepthGuard&) = delete;
    ~DepthGuard() { --stream_.depth_; }

   private:
    TokenStream& stream_;
  };

  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(std::size_t ahead = 0) const;
  const Token& next();
  int line() const { return peek().line; }
  std::size_t position() const { return position_; }

  bool at(TokenKind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void require(std::string_view word);
  const std::string& require(TokenKind kind, std::string_view description);
  bool has_passed_name(std::string_view name, std::size_t since_position) const;

  [[noreturn]] void fail_expecting(std::string_view description) const;

 private:
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace cleave::jinja
