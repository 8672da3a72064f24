#include "text/chat/thinking.hpp"

#include <nlohmann/json.hpp>

namespace cleave::chat {

std::optional<bool> wants_thinking(const OrderedJson& variables) {
  std::optional<bool> thinks;
  for (const char* name : kThinkingSwitches) {
    const auto given = variables.find(name);
    if (given != variables.end() && given->is_boolean())
      thinks = thinks.value_or(false) || given->get<bool>();
  }
  const auto effort = variables.find("reasoning_effort");
  if (!thinks && effort != variables.end() && effort->is_string()) return *effort != "none";
  return thinks;
}

}  // namespace cleave::chat
