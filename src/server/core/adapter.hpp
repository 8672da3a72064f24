#pragma once

#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/core/api_error.hpp"
#include "server/core/choice_decoder.hpp"
#include "server/http/message.hpp"
#include "server/monitor/request_log.hpp"

// The seam between the core and an API. server/openai is an example of the other side.
namespace cleave::core {

/// How an API asks for a key and writes an error.
struct Dialect {
  std::string_view key_header;  // an example, for a client that sent no valid key
  http::Response (*error_response)(const ApiError&);
};

/// An error's JSON `body`, with the headers that its status calls for.
inline http::Response error_response(const ApiError& error, std::string body) {
  http::Response response{.status = error.status, .body = std::move(body)};
  if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

/// A handler has more to read than its thread is for. It is called again on a thread for larger work.
struct NeedsLargerThread : std::exception {};

/// An HTTP request that has passed the checks of its route.
struct Call {
  std::string path;
  std::string body;
  std::optional<std::string> client;  // its key's digest, or "" on a server without keys, or else nothing
  std::shared_ptr<http::Responder> responder;
  const Dialect* dialect = nullptr;
  monitor::LogEntry log_entry;  // of a request to generate
  /// It is on a thread for small requests. A handler that throws grammar::NotQuick is called again elsewhere.
  bool must_be_quick = false;
  std::string resource;  // what follows a route's path that ends in a slash, decoded
  std::int64_t thread_bytes =
      std::numeric_limits<std::int64_t>::max();  // the largest work that its thread takes

  void require_thread_for(std::int64_t bytes) const {
    if (bytes > thread_bytes) throw NeedsLargerThread();
  }
};

struct Usage {
  std::int64_t prompt_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t reasoning_tokens = 0;
  // Of the tokens of the client's prediction that were verified.
  std::int64_t accepted_prediction_tokens = 0;
  std::int64_t rejected_prediction_tokens = 0;
};

/// Writes the reply to one CompletionRequest, whole or streamed. Its calls never overlap.
class ReplyWriter {
 public:
  /// Server-sent events, with their framing.
  using Events = std::vector<http::Cord>;

  virtual ~ReplyWriter() = default;

  /// Called at each output of any of the prompt's choices. All its scores come before their first delta.
  virtual void add_prompt_scores(int prompt, std::vector<ScoredToken> scores) = 0;
  /// Returns no events unless the reply is streamed.
  virtual Events add_delta(int choice, ChoiceDelta delta, const Usage& of_choice) = 0;
  /// For a stream that has been silent, as proxies and clients give up on one. Every reader skips a comment.
  virtual Events keep_alive(const Usage& /*so_far*/) { return {": keep-alive\n\n"}; }
  /// What it has kept back so far, which counts against CompletionLimits.
  virtual std::int64_t held_bytes() const = 0;

  // At most one of these ends the reply.
  virtual http::Cord finish_whole(const Usage& total) = 0;
  virtual Events finish_stream(const Usage& total) = 0;
  virtual Events fail_stream(const ApiError& error) = 0;
};

}  // namespace cleave::core
