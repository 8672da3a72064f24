#pragma once

#include "protocol/host_messages.hpp"

// What a peer's fields must satisfy, beyond being of their type. Each check throws an Error.
namespace cleave::protocol {

/// For a rank that is given a request.
void check_request(const GenerationRequest& request, const Progress& progress, int vocab_size,
                   int max_model_len);
/// For the front end, when it hears of one.
void check_update(const GenerationUpdate& update, const GenerationRequest& request, const Progress& progress,
                  int vocab_size);

// Those that need no context, and so are made as a message is decoded.
void check(const Command& command);
void check(const Report& report);
void check(const HostMessage& message);

}  // namespace cleave::protocol
