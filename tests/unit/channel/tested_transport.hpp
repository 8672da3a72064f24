#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "transport/links.hpp"

namespace cleave::transport {

struct TestedTransport {
  std::string name;
  Ends (*make_link)(std::int64_t slot_bytes);
  int many_messages;
  std::string obstacle;  // why it cannot run here, or empty
};

inline void PrintTo(const TestedTransport& transport, std::ostream* out) { *out << transport.name; }

/// Each program that has this suite defines it.
std::vector<TestedTransport> transports_to_test();

}  // namespace cleave::transport
