#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "server/api_fixture.hpp"

namespace cleave::server {

constexpr std::string_view kResponses = "POST /v1/responses";
constexpr std::string_view kMessages = "POST /v1/messages";

/// For the Responses and Messages APIs. Its model's prompts show every part of a chat, and it always thinks.
class AgentApiFixture : public ApiFixture {
 protected:
  AgentApiFixture() {
    folder.write(
        "chat_template.jinja",
        "{% for t in tools or [] %}{{ t.function | tojson }}{% endfor %}{% for m in messages %}"
        "<{{ m.role }}:{{ m.tool_call_id }}|{{ m.reasoning_content }}|{{ m.content }}"
        "{% for c in m.tool_calls %}<tool_call>\n{\"name\": \"{{ c.function.name }}\", \"arguments\": "
        "{{ '' + c.function.arguments }}}\n</tool_call>{% endfor %}>{% endfor %}"
        "{% if add_generation_prompt %}<think>{% endif %}");
    restart(folder.load());
    engine.max_model_len = 1 << 20;
  }

  void set_reply(std::string_view text) {
    std::vector<TokenId> tokens = byte_tokens(text);
    tokens.push_back(kEos);
    engine.set_script(tokens);
  }

  static std::string call_of(std::string_view name, std::string_view arguments) {
    return fmt::format(R"(<tool_call>{{"name": "{}", "arguments": {}}}</tool_call>)", name, arguments);
  }

  std::vector<TokenId> prompt_of(std::string_view line, std::string_view body) {
    whole(line, body);
    return engine.request(engine.request_count() - 1).prompt;
  }

  std::string prompt_text(std::string_view line, std::string_view body) {
    return whole("POST /detokenize", Json{{"tokens", prompt_of(line, body)}}.dump())["prompt"];
  }

  /// Up to the end of the stream.
  static std::vector<Json> events_of(Client& client) {
    std::vector<Json> events;
    while (const auto data = client.read_event()) events.push_back(json(*data));
    return events;
  }

  /// The message of a 400 for `valid` with `members` laid over it.
  std::string refusal(std::string_view line, std::string_view valid, std::string_view members) {
    Json body = json(valid);
    body.update(json(fmt::format("{{{}}}", members)));
    const std::size_t before = engine.request_count();
    const Client::Response response = call(line, body.dump());
    EXPECT_EQ(response.status, 400) << members;
    EXPECT_EQ(engine.request_count(), before) << members;
    return response.status == 400 ? json(response.body)["error"]["message"] : "";
  }
};

}  // namespace cleave::server
