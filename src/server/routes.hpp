#pragma once

#include <string_view>

#include "server/core/service.hpp"
#include "server/openai/api.hpp"

namespace cleave::server {

/// A row of the table in routes.cpp.
struct HttpRoute {
  /// What the handler does, which decides the thread that it runs on.
  enum class Work {
    quick,     // on the I/O thread, so it must not block
    report,    // of the monitor
    read,      // parses and tokenises a body
    generate,  // the same, but it is refused unread while the queue is full
  };

  std::string_view method;
  std::string_view path;  // with a final slash, every path that begins so
  /// Responds, now or later, or throws.
  void (*handler)(core::Service&, const core::Call&);
  const core::Dialect* dialect;
  Work work = Work::quick;
  bool needs_key = true;
};

/// Null if there is none.
const HttpRoute* find_route(std::string_view path);
/// The 404 for a path without a route.
core::ApiError no_route(std::string_view path);
/// For the operator's routes, a path without a route, and a request that is not valid HTTP.
constexpr const core::Dialect* kDefaultDialect = &openai::kDialect;

}  // namespace cleave::server
