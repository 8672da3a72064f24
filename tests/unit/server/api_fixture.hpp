#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "server/api_server.hpp"
#include "server/client.hpp"
#include "server/fake_engine.hpp"
#include "server/model_folder.hpp"

namespace cleave::server {

constexpr std::string_view kText = "POST /v1/completions";
constexpr std::string_view kChat = "POST /v1/chat/completions";

inline Json json(std::string_view text) { return parse_json(text, "the JSON"); }

class ApiFixture : public testing::Test {
 protected:
  void restart(core::ServedModel new_model, const ServerOptions& options = {.port = 0}) {
    server.reset();
    model = std::move(new_model);
    server = std::make_unique<ApiServer>(options, model, engine);
  }

  Client connect() const { return Client(server->port()); }

  Client::Response call(std::string_view line, std::string_view body = {},
                        std::string_view headers = {}) const {
    Client client = connect();
    client.send(line, body, headers);
    return client.read_response();
  }

  /// The body of a response that must succeed.
  Json whole(std::string_view line, std::string_view body = {}) const {
    const Client::Response response = call(line, body);
    EXPECT_EQ(response.status, 200) << response.body;
    return json(response.body);
  }

  /// Its response begins with the engine's first token.
  Client ask_for_stream(std::string_view line, std::string_view body) const {
    Json request = json(body);
    request["stream"] = true;
    Client client = connect();
    client.send(line, request.dump());
    return client;
  }

  static Json next_chunk(Client& client) { return json(client.read_event().value_or("")); }

  /// The chunks that remain of a stream, which must end with [DONE].
  static std::vector<Json> rest_of(Client& client) {
    std::vector<Json> chunks;
    for (std::string event; (event = client.read_event().value_or("")) != "[DONE]";) {
      chunks.push_back(json(event));
    }
    EXPECT_FALSE(client.read_event());
    return chunks;
  }

  std::vector<Json> streamed(std::string_view line, std::string_view body) const {
    Client client = ask_for_stream(line, body);
    return rest_of(client);
  }

  ModelFolder folder;
  core::ServedModel model = folder.load();
  FakeEngine engine;
  std::unique_ptr<ApiServer> server = std::make_unique<ApiServer>(ServerOptions{.port = 0}, model, engine);
};

}  // namespace cleave::server
