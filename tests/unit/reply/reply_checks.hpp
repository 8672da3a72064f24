#pragma once

#include <ostream>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "text/reply/reply_parser.hpp"

namespace cleave::reply {

inline void PrintTo(const Reply& reply, std::ostream* out) {
  *out << fmt::format("reasoning [{}] content [{}]", reply.reasoning, reply.content);
  for (const ToolCallDelta& call : reply.calls)
    *out << fmt::format(" {}: {}({}){}", call.index, call.name, call.arguments, call.id_suffix);
}

inline const ToolCallFormats& formats = call_formats();

inline Reply parse(const ReplyFormat& reply_format, const std::vector<std::string_view>& pieces,
                   bool is_cut = false) {
  ReplyParser parser(reply_format);
  Reply reply;
  for (const std::string_view piece : pieces) reply.append(parser.push(piece));
  if (!is_cut) reply.append(parser.finish());
  return reply;
}

inline std::vector<std::string_view> bytes_of(std::string_view text) {
  std::vector<std::string_view> bytes(text.size());
  for (std::size_t i = 0; i < text.size(); ++i) bytes[i] = text.substr(i, 1);
  return bytes;
}

inline bool is_prefix_of(const Reply& part, const Reply& whole) {
  for (const ToolCallDelta& call : part.calls) {
    if (call.index >= std::ssize(whole.calls)) return false;
    const ToolCallDelta& full = whole.calls[call.index];
    if (call.name != full.name || !full.arguments.starts_with(call.arguments)) return false;
  }
  return whole.reasoning.starts_with(part.reasoning) && whole.content.starts_with(part.content);
}

/// Every chunking of the text must give `expected`, and every truncation a prefix of it.
inline void expect_reply(const ReplyFormat& reply_format, std::string_view text, const Reply& expected) {
  SCOPED_TRACE(text);
  ASSERT_EQ(parse(reply_format, bytes_of(text)), expected);
  for (std::size_t cut = 0; cut <= text.size(); ++cut) {
    ASSERT_EQ(parse(reply_format, {text.substr(0, cut), text.substr(cut)}), expected) << cut;
    ASSERT_TRUE(is_prefix_of(parse(reply_format, {text.substr(0, cut)}, /*is_cut=*/true), expected)) << cut;
  }
}

inline void expect_content(const ReplyFormat& reply_format, const std::string& text) {
  expect_reply(reply_format, text, {.content = text});
}

/// The tool `f`, all of whose arguments have these types.
inline std::shared_ptr<const KnownTools> tool_f(Types types) {
  return std::make_shared<const KnownTools>(KnownTools{{"f", {.listed = {{"a", types}}, .others = types}}});
}

}  // namespace cleave::reply
