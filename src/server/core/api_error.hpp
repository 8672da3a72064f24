#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace cleave::core {

/// What a client's program may want to tell apart. Each API has its own codes for these.
enum class Fault {
  other,
  invalid_key,
  unknown_model,
  unknown_response,
  unsupported,
  context_exceeded,
  reply_too_large,
  overloaded
};

/// Why a request fails, for its API to put into that API's shape of error.
struct ApiError : Error {
  ApiError(int http_status, std::string_view message, Fault kind = Fault::other,
           std::string_view parameter = {})
      : Error("{}", message), status(http_status), fault(kind), param(parameter) {}

  int status;
  Fault fault;
  std::string param;  // the field at fault, as the client's API spells it; may be empty

  struct Overflow {
    std::int64_t prompt_tokens = 0;  // as far as they were counted
    int max_prompt_tokens = 0;
  };
  std::optional<Overflow> overflow;  // with Fault::context_exceeded
};

/// A 400 whose message reads "'<param>' <complaint>".
inline ApiError invalid_parameter(std::string_view param, std::string_view complaint,
                                  Fault fault = Fault::other) {
  return {400, fmt::format("'{}' {}", param, complaint), fault, param};
}

inline ApiError unimplemented(std::string_view param, std::string_view way_out = "leave it out") {
  return invalid_parameter(param, fmt::format("is not implemented; {}", way_out), Fault::unsupported);
}

/// Returns `work()`, and makes a 400 for `param` of any Error that names no parameter.
template <typename Work>
auto blaming(std::string_view param, const Work& work) {
  try {
    return work();
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    throw ApiError(400, error.what(), Fault::other, param);
  }
}

}  // namespace cleave::core
