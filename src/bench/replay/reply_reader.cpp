#include "bench/replay/reply_reader.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"

namespace cleave::replay {
namespace {

constexpr long kOk = 200;
constexpr std::size_t kMaxLineBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxMessageBytes = 300;

/// Null unless `text` is JSON.
Json parse_leniently(std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const Error&) {
    return nullptr;
  }
}

/// Null unless `object` has it.
const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

void read_count(const Json& value, std::int64_t& count) {
  if (value.is_number_unsigned()) count = std::min(value.get<std::uint64_t>(), std::uint64_t{INT32_MAX});
}

}  // namespace

std::string error_message(std::string_view body) {
  const Json document = parse_leniently(body);
  const Json& error = member(document, "error");
  std::string message(body);
  for (const Json* place : {&member(document, "message"), &error, &member(error, "message")}) {
    if (place->is_string()) message = *place;
  }
  message.resize(std::min(message.size(), kMaxMessageBytes));
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, ' ');
  return message;
}

void ReplyReader::read(long status, std::string_view bytes, double now) {
  if (result_.outcome != Outcome::open) return;
  result_.ended = now;  // so far
  if (unread_.size() > kMaxLineBytes) return fail("a malformed stream", "a line has no end");
  unread_ += bytes;
  if (status != kOk || bytes.find_first_of("\r\n") == std::string_view::npos) return;
  std::size_t start = 0;
  for (std::size_t end = 0; (end = unread_.find_first_of("\r\n", start)) != std::string::npos;
       start = end + 1) {
    read_line(std::string_view(unread_).substr(start, end - start), now);
  }
  unread_.erase(0, start);
}

void ReplyReader::read_line(std::string_view line, double now) {
  const std::string_view field = line.substr(0, line.find(':'));
  const std::string_view data = line.substr(std::min(field.size() + 1, line.size()));
  if (field == "error") return fail("an error in the stream", error_message(data));  // llama-server's form
  if (field != "data" || data.find_first_not_of(' ') == std::string_view::npos) return;
  if (data == " [DONE]" || data == "[DONE]") {
    has_finished_ = true;
    return;
  }

  const Json chunk = parse_leniently(data);
  if (!chunk.is_object()) return fail("a malformed stream", error_message(data));
  if (!member(chunk, "error").is_null() || member(chunk, "object") == "error") {
    return fail("an error in the stream", error_message(data));
  }
  const Json& usage = member(chunk, "usage");
  read_count(member(usage, "prompt_tokens"), result_.input_tokens);
  read_count(member(usage, "completion_tokens"), result_.output_tokens);
  read_count(member(member(usage, "prompt_tokens_details"), "cached_tokens"), result_.cached_tokens);

  const Json& choices = member(chunk, "choices");
  if (!choices.is_array() || choices.empty()) return;
  const Json& finish = member(choices[0], "finish_reason");
  if (finish == "error" || finish == "abort")
    return fail("an error in the stream", "finish_reason " + finish.dump());
  has_finished_ = has_finished_ || !finish.is_null();
  if (token_chunks_ == 0) result_.first_token = now;
  last_chunk_ = now;
  // Some servers give the finish a chunk of its own, and others a token without text.
  if (token_chunks_ > 0 && !finish.is_null() && member(choices[0], "text") == Json("")) return;
  if (token_chunks_++ > 0) result_.gaps.push_back(static_cast<float>(now - result_.last_token));
  result_.last_token = now;
}

void ReplyReader::end(long status, const std::string& failure, double now) {
  result_.status = status;
  result_.ended = now;
  if (status == kOk && failure.empty()) read_line(unread_, now);
  if (status != kOk && status != 0) fail(fmt::format("HTTP {}", status), error_message(unread_));
  if (!failure.empty()) fail(failure);
  if (token_chunks_ == 0) fail("a reply that streamed no token", error_message(unread_));
  if (!has_finished_) fail("a stream that was cut short");
  if (result_.outcome == Outcome::failed) return;
  result_.outcome = Outcome::completed;
  if (result_.output_tokens > token_chunks_) result_.last_token = last_chunk_;
  if (result_.output_tokens == 0) result_.output_tokens = token_chunks_;
}

void ReplyReader::fail(std::string cause, std::string detail) {
  if (std::exchange(result_.outcome, Outcome::failed) == Outcome::failed) return;  // the first cause stands
  result_.cause = std::move(cause);
  result_.detail = std::move(detail);
}

}  // namespace cleave::replay
