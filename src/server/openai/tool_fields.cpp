#include "server/core/tool_fields.hpp"

#include <utility>

#include "server/openai/request.hpp"

namespace cleave::openai {
namespace {

core::ToolReference read_function_reference(Fields& reference) {
  Fields function = read_function(reference);
  return core::read_tool_reference(function);
}

constexpr core::ToolChoiceSpelling kNested{
    .read_reference = read_function_reference,
    .allowed_tools = [](Fields& choice) { return choice.required_object("allowed_tools"); }};

}  // namespace

Fields read_function(Fields& owner) {
  if (owner.string("type").value_or("function") != "function") {
    owner.refuse("type", R"("function", as no other type is implemented)");
  }
  return owner.required_object("function");
}

ToolChoice read_tool_choice(Fields& fields) {
  std::vector<core::Tool> tools;
  for (Fields& entry : fields.objects("tools", core::kMaxTools)) {
    Fields function = read_function(entry);
    tools.push_back(core::read_tool(function));
  }
  return core::read_tool_choice(fields, std::move(tools), kNested);
}

}  // namespace cleave::openai
