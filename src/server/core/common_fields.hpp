#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "server/core/service.hpp"

// How every API's request is read, and the fields that all spell alike. Some are vLLM's additions.
namespace cleave::core {

/// Parses the body, and checks its `model`.
Fields read_body(const Service& service, const Call& call);

/// The handler of a route that generates: reads the request, and starts it with the API's writer.
template <typename ReadRequest, typename MakeWriter>
void complete(Service& service, const Call& call, ReadRequest read_request, MakeWriter make_writer) {
  if (!service.engine().takes_requests()) throw service.not_ready();
  Fields fields = read_body(service, call);
  using Request = decltype(read_request(fields, service, call));
  const auto request = std::make_shared<const Request>(read_request(fields, service, call));
  service.log_unknown(fields);
  service.completions().start(call, request, make_writer(request));
}

/// Reads `stream`, the sampling options with `seed` and `logit_bias`, `stop` and the other TextOptions,
/// and `cache_salt` and `user_id`.
void read_common_fields(Fields& fields, const Call& call, CompletionRequest& request);

/// Reads `chat_template_kwargs`.
OrderedJson read_template_variables(Fields& fields);

/// Reads an object whose `type` is "text", "json_object" or "json_schema". A schema's members are beside the
/// type, or in the member `nested`.
std::optional<AnswerFormat> read_answer_format(Fields& owner, std::string_view name,
                                               std::string_view nested = {});

}  // namespace cleave::core
