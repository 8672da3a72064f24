#pragma once

#include <string>
#include <string_view>

#include "server/core/service.hpp"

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

  /// What follows `path` in the request's path, decoded.
  std::string resource_in(std::string_view request_path) const;
};

/// The route of the request's path, or null. Of several, the one with its method and its client's dialect.
const HttpRoute* find_route(const http::Request& request);
/// The methods that the route's path takes, as the header Allow lists them.
std::string methods_of(const HttpRoute& route);
/// The 404 for a path without a route.
core::ApiError no_route(std::string_view path);
/// The dialect of the request's route, or else the one that its headers suggest.
const core::Dialect& dialect_of(const http::Request& request);

}  // namespace cleave::server
