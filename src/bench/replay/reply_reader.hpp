#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cleave::replay {

enum class Outcome { open, completed, failed };

/// What became of one request. Times are seconds from the start of the run.
struct Result {
  Outcome outcome = Outcome::open;
  double due = 0;
  double sent = 0;
  double first_token = 0;
  double last_token = 0;
  double ended = 0;
  std::vector<float> gaps;  // between the chunks that had tokens
  // The server's counts, where it gives them.
  std::int64_t input_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t cached_tokens = 0;
  long status = 0;
  std::string cause;   // of a failure; the report groups failures by it
  std::string detail;  // what the server said
};

/// Fills in a Result from a streamed reply's server-sent events, whose bytes may arrive in any pieces.
class ReplyReader {
 public:
  explicit ReplyReader(Result& result) : result_(result) {}

  void read(long status, std::string_view bytes, double now);
  /// `failure` is the connection's, if any.
  void end(long status, const std::string& failure, double now);

 private:
  void read_line(std::string_view line, double now);
  void fail(std::string cause, std::string detail = "");

  Result& result_;
  std::string unread_;
  std::int64_t token_chunks_ = 0;  // the count of output tokens, if the server sends no usage
  double last_chunk_ = 0;
  bool has_finished_ = false;
};

/// The message in an error's body, or else the body, fit for one line of a terminal.
std::string error_message(std::string_view body);

}  // namespace cleave::replay
