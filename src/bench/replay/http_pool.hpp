#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "bench/replay/base_url.hpp"

namespace cleave::replay {

struct Target {
  BaseUrl url{"http://127.0.0.1:8000"};
  std::string api_key;
  double timeout_seconds = 3600;  // for a whole request
};

struct HttpCall {
  std::string path;                 // after /v1
  std::optional<std::string> body;  // makes it a POST
  std::function<void(long status, std::string_view bytes)> on_bytes;
  /// `failure` is empty if a whole response came.
  std::function<void(long status, const std::string& failure)> on_end;
};

/// Runs any number of HTTP requests at once on the caller's thread, each over its own connection. The cost of
/// a wait does not grow with their number.
class HttpPool {
 public:
  /// Once `interrupt_descriptor` is readable, `is_interrupted` holds and nothing waits any more.
  HttpPool(const Target& target, int interrupt_descriptor);
  ~HttpPool();

  void start(HttpCall call);
  /// Waits at most `seconds` for network events, and runs their callbacks.
  void wait(double seconds);

  int open_calls() const;
  bool is_interrupted() const;

 private:
  class Driver;
  std::unique_ptr<Driver> driver_;
};

}  // namespace cleave::replay
