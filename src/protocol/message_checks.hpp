#pragma once

#include "protocol/host_messages.hpp"
#include "protocol/turn.hpp"

// Validation of what a peer sends: the ranges of its fields. Each check throws an Error.
namespace cleave::protocol {

// The codec makes these checks as it decodes.
void check(const Command& command);
void check(const Report& report);
void check(const HostMessage& message);
void check(const Turn& turn, int vocab_size, const cache::CacheCapacity& cache);

/// For a rank that is given a request.
void check_request(const GenerationRequest& request, const Progress& progress, int vocab_size,
                   int max_model_len);
/// For the front end, when a rank reports a request's progress.
void check_update(const GenerationUpdate& update, const GenerationRequest& request, const Progress& progress,
                  int vocab_size);

}  // namespace cleave::protocol
