#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "server/core/service.hpp"
#include "server/responses/tools.hpp"

namespace cleave::responses {

constexpr std::string_view kResponseIdPrefix = "resp_";
constexpr std::string_view kWhyNotStored =
    "the server keeps only recent responses, of the same API key, with 'store' on, and none over a restart";

/// A request for a response, with the options that only change how that is written and kept.
struct Request : core::CompletionRequest {
  ToolTable tools;
  /// The request's own fields, which the response repeats, each after a comma. As a tree they could be far
  /// larger.
  std::string settings;
  bool summarizes = false;           // the reasoning is given as its own summary
  bool has_reasoning_token = false;  // in `encrypted_content`
  std::string client;
  std::optional<core::StoredResponse> turn;  // if it is to be stored; still without the output
};

/// Throws an ApiError that names the field at fault.
Request read_request(Fields& fields, core::Service& service, const core::Call& call);
/// The part of that which decides the prompt. It fills `tools`.
core::ChatRequest read_chat(Fields& fields, core::Service& service, const core::Call& call, ToolTable& tools);

// input_items.cpp:
/// Reads the turns up to `previous_response_id`, and then `input`.
void read_conversation(Fields& fields, core::Service& service, const core::Call& call,
                       core::ChatBuilder& chat, ToolTable& tools);

}  // namespace cleave::responses
