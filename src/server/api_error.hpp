#pragma once

#include <string>
#include <string_view>

#include "base/error.hpp"

namespace cleave::server {

/// An Error with the further parts of OpenAI's error object. An empty part is written as null.
struct ApiError : Error {
  ApiError(int http_status, std::string_view message, std::string_view parameter = {},
           std::string_view error_code = {})
      : Error("{}", message), status(http_status), param(parameter), code(error_code) {}

  int status;
  std::string param;
  std::string code;
};

/// A 400 whose message reads "'<param>' <complaint>".
inline ApiError invalid_parameter(std::string_view param, std::string_view complaint) {
  return {400, fmt::format("'{}' {}", param, complaint), param};
}

inline ApiError unimplemented(std::string_view param, std::string_view way_out = "leave it out") {
  return {400, fmt::format("'{}' is not implemented; {}", param, way_out), param, "unsupported_parameter"};
}

/// Returns `work()`, and makes a 400 for `param` of any Error that names no parameter.
template <typename Work>
auto blaming(std::string_view param, const Work& work) {
  try {
    return work();
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    throw ApiError(400, error.what(), param);
  }
}

}  // namespace cleave::server
