#pragma once

#include "base/json.hpp"

namespace cleave::chat {

/// Does to the variable `tools` what Kimi's tokenizer class does before it renders a template. It sorts every
/// object's keys, and sets `tools_ts_str`, the tools as TypeScript, which K2.5 and later were trained on.
/// That is left out if a schema has no such form, and the template then prints the JSON.
void prepare_kimi_tools(OrderedJson& variables);

}  // namespace cleave::chat
