#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "server/core/api_error.hpp"
#include "server/core/fields.hpp"
#include "server/core/served_model.hpp"

namespace cleave::core {

/// A setting that several fields can give, as long as they agree.
template <typename Value>
struct Setting {
  std::optional<Value> value;
  std::string param;

  void set(std::optional<Value> given, std::string by) {
    if (!given) return;
    if (value && value != given) throw invalid_parameter(param, fmt::format("contradicts '{}'", by));
    value = std::move(given);
    param = std::move(by);
  }
};

/// Whether and how hard a client wants the model to think. Both are hints, which a model without that choice
/// ignores. Only a model that must think refuses to be switched off.
struct ThinkingRequest {
  Setting<bool> thinks;
  Setting<std::string> effort;  // one of chat::kEfforts

  void read_effort(Fields& owner, std::string_view name);
  /// OpenAI's `reasoning_effort` and Qwen's `enable_thinking`, which every API takes.
  void read_common(Fields& fields);
  /// Sets the chat template's `variables`. Throws if they contradict the request.
  void apply(const ServedModel& model, OrderedJson& variables);
};

}  // namespace cleave::core
