#pragma once

#include <string>
#include <string_view>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "server/api_fixture.hpp"

namespace cleave::server {

using testing::HasSubstr;

class Requests : public ApiFixture {
 protected:
  Requests() { engine.set_script({kEos}); }

  /// A valid request with `members` laid over it.
  static std::string body_with(std::string_view line, std::string_view members) {
    Json body =
        json(line == kChat ? R"({"messages": [{"role": "user", "content": "x"}]})" : R"({"prompt": [5]})");
    body.update(json(fmt::format("{{{}}}", members)));
    return body.dump();
  }

  GenerationRequest submitted(std::string_view line, std::string_view members) {
    whole(line, body_with(line, members));
    return engine.request(engine.request_count() - 1);
  }

  Json rendered(std::string_view members) {
    const Json tokens = whole("POST /tokenize", body_with(kChat, members))["tokens"];
    EXPECT_EQ(tokens, Json(submitted(kChat, members).prompt));
    return whole("POST /detokenize", Json{{"tokens", tokens}}.dump())["prompt"];
  }

  /// The message of a 400 that must blame `param`, or by default the first of `members`.
  std::string refusal(std::string_view line, std::string_view members, std::string_view param = {}) {
    if (param.empty()) param = members.substr(1, members.find('"', 1) - 1);
    const std::size_t before = engine.request_count();
    const Client::Response response = call(line, body_with(line, members));
    EXPECT_EQ(response.status, 400) << members;
    EXPECT_EQ(engine.request_count(), before) << members;
    Json error = json(response.body)["error"];
    EXPECT_EQ(error["param"], param) << members;
    EXPECT_EQ(error["type"], "invalid_request_error") << members;
    return error["message"].dump();
  }
};

}  // namespace cleave::server
