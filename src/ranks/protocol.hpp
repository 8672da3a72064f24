#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ranks/generation.hpp"
#include "ranks/settings.hpp"

// The messages between the front end and a rank. Rows never travel here.
namespace cleave::protocol {

enum class Role { attention, ffn };

/// A WindowEnd, by the descriptors that the rank inherited.
struct InheritedWindow {
  int memory = -1;
  int doorbell = -1;
  int side = 0;
};

/// A rank's first command.
struct Assignment {
  Role role = Role::attention;
  int index = 0;
  int threads = 1;
  double heartbeat_seconds = 1;
  Settings settings;
  std::vector<InheritedWindow> windows;  // one for each rank of the other role
};

struct Submit {
  RequestId id = 0;
  GenerationRequest request;
};

struct Cancel {
  RequestId id = 0;
};

using Command = std::variant<Assignment, Submit, Cancel>;

struct Heartbeat {};

/// An attention rank's KV cache.
struct CacheSize {
  int pages = 0;
  std::int64_t page_bytes = 0;  // over all layers
  int tails = 0;
  std::int64_t tail_bytes = 0;
  int max_model_len = 0;

  std::int64_t bytes() const { return pages * page_bytes + tails * tail_bytes; }
};

struct Ready {
  std::string device;
  std::vector<std::string> transports;
  CacheSize cache;
};

/// One step's news.
struct Updates {
  std::vector<std::pair<RequestId, GenerationUpdate>> requests;
};

/// A rank's last report.
struct Failure {
  std::string cause;
};

using Report = std::variant<Heartbeat, Ready, Updates, Failure>;

std::string encode(const Command& command);
std::string encode(const Report& report);
Command decode_command(std::string_view message);
Report decode_report(std::string_view message);

}  // namespace cleave::protocol
