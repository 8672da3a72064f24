#include <thread>

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "server/access.hpp"
#include "server/api_fixture.hpp"
#include "server/http/message.hpp"

namespace cleave::server {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Http = ApiFixture;

constexpr std::string_view kPrompt = R"({"prompt": "x"})";

TEST_F(Http, OneConnectionCarriesRequestsInOrder) {
  engine.set_script({kHi, kEos});
  Client client = ask_for_stream(kText, kPrompt);
  client.send(kText, kPrompt);
  client.send("HEAD /health");
  client.send("GET /v1/models?x=1", "", "Connection: close\r\n");
  EXPECT_EQ(rest_of(client).size(), 2);
  EXPECT_EQ(json(client.read_response().body)["choices"][0]["text"], "HI");
  EXPECT_TRUE(client.read_head().starts_with("HTTP/1.1 200"));
  const Client::Response models = client.read_response();
  EXPECT_TRUE(models.head.starts_with("HTTP/1.1 200"));
  EXPECT_EQ(json(models.body)["data"][0]["id"], "tiny");
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST_F(Http, AChunkedBodyFollowsA100Continue) {
  Client client = connect();
  client.write("POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(client.read_response().status, 100);
  for (const char byte : std::string_view("5\r\n{\"pro\r\na\r\nmpt\": \"x\"}\r\n0\r\n\r\n"))
    client.write({&byte, 1});
  EXPECT_EQ(json(client.read_response().body),
            json(R"({"count": 3, "max_model_len": 64, "tokens": [0, 258, 122]})"));
}

TEST_F(Http, AnOldClientGetsAStreamWithoutChunks) {
  engine.set_script({kEos});
  const std::string body = R"({"prompt": "x", "stream": true})";
  Client client = connect();
  client.write(fmt::format("{} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", kText, body.size(), body));
  EXPECT_THAT(client.read_head(), HasSubstr("text/event-stream"));
  const std::string events = client.read_until_closed();
  EXPECT_TRUE(events.starts_with("data: {") && events.ends_with("data: [DONE]\n\n")) << events;
}

TEST_F(Http, BadHttpGetsAnErrorInOpenAisShape) {
  const std::string oversized(http::kMaxBodyBytes + 1, ' ');
  for (const auto& [bytes, status] : std::vector<std::pair<std::string, int>>{
           {"nonsense\r\n\r\n", 400},
           {"GET /nowhere\xFF HTTP/1.1\r\n\r\n", 404},
           {"GET /v1/completions HTTP/1.1\r\n\r\n", 405},
           {fmt::format("{} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", kText, oversized.size(), oversized),
            413},
           {fmt::format("{} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n", kText, oversized.size()),
            413},
           {fmt::format("GET /health HTTP/1.1\r\nX: {}\r\n\r\n", std::string(200'000, 'x')), 431}}) {
    Client client = connect();
    client.write(bytes);
    const Client::Response response = client.read_response();
    EXPECT_EQ(response.status, status) << response.body;
    EXPECT_EQ(json(response.body)["error"]["type"], "invalid_request_error");
  }
  EXPECT_THAT(call("POST /health").head, HasSubstr("Allow: GET"));
}

TEST_F(Http, ARouteMayEndInASlash) {
  engine.set_script({kHi, kEos});
  EXPECT_EQ(whole("POST /v1/completions/", kPrompt)["choices"][0]["text"], "HI");
  EXPECT_EQ(call("GET /health/?x=1").status, 200);
  EXPECT_EQ(whole("GET /v1/models/")["data"][0], whole("GET /v1/models/tiny/"));

  core::ServedModel named_by_its_folder = folder.load();
  named_by_its_folder.name = "models/tiny/";
  restart(std::move(named_by_its_folder), {.port = 0, .api_key = "secret"});
  EXPECT_EQ(call("GET /v1/models/").status, 401);
  EXPECT_EQ(call("GET /v1/models/models/tiny/", "", "Authorization: Bearer secret\r\n").status, 200);
}

TEST_F(Http, TheKeyGuardsAllButHealthMetricsAndThePage) {
  restart(folder.load(), {.port = 0, .api_key = "secret"});
  for (const char* line : {"GET /health", "GET /metrics", "GET /"}) EXPECT_EQ(call(line).status, 200) << line;
  for (const char* line : {"GET /v1/models", "GET /v1/models/tiny", "GET /v1/status", "OPTIONS /v1/models",
                           "GET /v1/cluster", "POST /v1/completions", "POST /tokenize", "POST /detokenize",
                           "POST /v1/chat/completions", "GET /nowhere"}) {
    EXPECT_EQ(call(line).status, 401) << line;
  }
  for (const char* wrong : {"Bearer", "Bearer secre", "Bearer secrets", "Bearer secreT", "secret"}) {
    EXPECT_EQ(call("GET /v1/models", "", fmt::format("Authorization: {}\r\n", wrong)).status, 401) << wrong;
  }
  EXPECT_EQ(call("GET /v1/models", "", "authorization: bearer secret\r\n").status, 200);
  EXPECT_THROW(restart(folder.load(), {.port = 0, .api_key = ""}), Error);
}

TEST_F(Http, OnlyAllowedPagesMayReadAnswers) {
  const auto is_allowed = [this](const std::string& origin) {
    const std::string allowance = fmt::format("Access-Control-Allow-Origin: {}\r\n", origin);
    const Client::Response preflight =
        call("OPTIONS /v1/completions", "",
             fmt::format("Origin: {}\r\nAccess-Control-Request-Headers: authorization\r\n", origin));
    const bool allowed = preflight.status == 200;
    const auto expect_allowance = [&](const std::string& head, const std::string& header) {
      EXPECT_EQ(head.find(header) != std::string::npos, allowed) << head;
    };
    expect_allowance(preflight.head, allowance);
    expect_allowance(preflight.head, "Access-Control-Allow-Headers: authorization");
    for (const char* key : {"secret", "wrong"}) {
      expect_allowance(call(kText, R"({"prompt": "x", "stream": true})",
                            fmt::format("Origin: {}\r\nAuthorization: Bearer {}\r\n", origin, key))
                           .head,
                       allowance);
    }
    return allowed;
  };
  engine.set_script({kEos});
  restart(folder.load(), {.port = 0, .api_key = "secret"});
  for (const char* origin :
       {"http://localhost:3000", "https://127.0.0.1", "http://[::1]:80", "http://[::1]"}) {
    EXPECT_TRUE(is_allowed(origin)) << origin;
  }
  for (const char* origin : {"https://example.com", "http://localhost.example.com", "null", "http://"}) {
    EXPECT_FALSE(is_allowed(origin)) << origin;
  }
  restart(folder.load(), {.port = 0, .allowed_origins = parse_origins(R"(["https://example.com"])")});
  EXPECT_TRUE(is_allowed("https://example.com"));
  EXPECT_FALSE(is_allowed("http://localhost"));
  restart(folder.load(), {.port = 0, .allowed_origins = parse_origins("*")});
  EXPECT_TRUE(is_allowed("https://example.org"));
  for (const char* text : {"[1]", "[", "example.com", "https://example.com/"}) {
    EXPECT_THROW(parse_origins(text), Error) << text;
  }
}

TEST_F(Http, AHostIsJudgedByItsWholeName) {
  restart(folder.load(), {.port = 0, .allowed_hosts = parse_hosts("10.0.0.1.example.com")});
  for (const auto& [host, status] : {std::pair{"10.0.0.1.example.com:8000", 200},
                                     {"10.0.0.1:8000", 200},
                                     {"10.0.0.1.example.org", 403},
                                     {"example.org@localhost", 403}}) {
    Client client = connect();
    client.write(fmt::format("GET /health HTTP/1.1\r\nHOST: {}\r\n\r\n", host));
    EXPECT_EQ(client.read_response().status, status) << host;
  }
}

TEST_F(Http, AFullQueueRefusesAtOnceUntilAPlaceIsFree) {
  restart(folder.load(), {.port = 0, .limits = {.open_choices = 3}});
  Client pair = ask_for_stream(kText, R"({"prompt": "x", "n": 2})");
  engine.request(1);
  EXPECT_EQ(call(kText, R"({"prompt": "x", "n": 2})").status, 503);
  EXPECT_THAT(call(kText, R"({"prompt": "x", "n": 4})").body,
              HasSubstr("4 choices, but --max-num-queued-reqs"));
  Client last = ask_for_stream(kText, kPrompt);
  engine.request(2);
  const Client::Response refusal = call(kText, "never read");
  EXPECT_EQ(json(refusal.body)["error"]["code"], "queue_full");
  EXPECT_THAT(refusal.head, AllOf(HasSubstr(" 503 "), HasSubstr("Retry-After")));
  EXPECT_EQ(call("POST /tokenize", kPrompt).status, 200);

  pair.leave();
  ASSERT_TRUE(engine.is_soon_cancelled(1));
  engine.set_script({kEos});
  for (int i = 0; i < 20; ++i) whole(kText, R"({"prompt": "x", "n": 2})");
}

TEST_F(Http, OnlyTheClusterAndTheTokenizerAnswerWhileRanksLoad) {
  engine.ready = false;
  EXPECT_EQ(call("GET /health").status, 503);
  EXPECT_EQ(call("GET /v1/models").status, 503);
  EXPECT_EQ(call(kText, kPrompt).status, 503);
  EXPECT_EQ(whole("GET /v1/cluster")["ranks"][0]["state"], "loading");
  EXPECT_EQ(whole("POST /tokenize", kPrompt)["count"], 3);
  EXPECT_EQ(whole("POST /detokenize", R"({"tokens": [260]})")["prompt"], "HI");
  engine.ready = true;
  EXPECT_EQ(call("GET /health").status, 200);
}

TEST_F(Http, RequestsWaitOutARecoveryThatHealthReports) {
  engine.ready = false;
  engine.recovering = true;
  for (const char* line : {"GET /health", "GET /v1/models"}) {
    const Client::Response response = call(line);
    EXPECT_EQ(response.status, 503);
    EXPECT_THAT(response.body, HasSubstr("waiting for ffn rank 1 to load"));
  }
  Json cluster = whole("GET /v1/cluster");
  EXPECT_EQ(cluster["ready"], false);
  EXPECT_EQ(cluster["awaited"], "ffn rank 1 to load");
  EXPECT_EQ(cluster["ranks"][0]["restarts"], 2);
  EXPECT_EQ(cluster["ranks"][0]["last_loss"], "it was killed");
  EXPECT_EQ(cluster["ranks"][1]["activity"]["busy_seconds"], 1.5);
  EXPECT_EQ(cluster["ranks"][1]["activity"]["running_requests"], 3);
  engine.set_script({kHi, kEos});
  EXPECT_EQ(whole(kText, kPrompt)["choices"][0]["text"], "HI");
}

TEST_F(Http, ALackOfRanksIsA503EvenForAStream) {
  RequestId id = 0;
  for (const bool stream : {false, true}) {
    Client client = connect();
    client.send(kText, Json{{"prompt", "x"}, {"stream", stream}}.dump());
    engine.emit(id++,
                {.finish = FinishReason::error, .error = "no rank holds expert 3", .is_unavailable = true});
    const Client::Response response = client.read_response();
    EXPECT_EQ(response.status, 503);
    EXPECT_THAT(response.head, HasSubstr("Retry-After"));
    EXPECT_EQ(json(response.body)["error"]["message"], "no rank holds expert 3");
  }
}

TEST_F(Http, AClientThatLeavesCancelsItsRequests) {
  RequestId id = 0;
  for (const bool stream : {false, true}) {
    for (const bool decoding : {false, true}) {
      Client client = connect();
      client.send(kText, Json{{"prompt", "x"}, {"n", 2}, {"stream", stream}}.dump());
      engine.request(id + 1);
      if (decoding) engine.emit(id, {.tokens = {{kHi}}});
      client.leave();
      EXPECT_TRUE(engine.is_soon_cancelled(id++));
      EXPECT_TRUE(engine.is_soon_cancelled(id++));
    }
  }
}

TEST_F(Http, RequestsThatAreSlowToReadStallNoStreamOrSmallerRequest) {
  Client stream = ask_for_stream(kText, kPrompt);
  engine.request(0);
  engine.stall_readers(true);
  std::vector<Client> slow;
  for (const int bytes : {2'000'000, 200'000}) {
    const std::string body = std::string(kPrompt).append(bytes, ' ');
    for (int i = 0; i < 8; ++i) slow.emplace_back(connect()).send(kText, body);
    EXPECT_EQ(call("GET /health").status, 200);
    // It is refused as it is read, before the point at which the others stall.
    EXPECT_EQ(call(kText, std::string(R"({"model": "other"})").append(bytes / 10, ' ')).status, 404);
  }
  engine.emit(0, {.tokens = {{kHi}}});
  EXPECT_EQ(next_chunk(stream)["choices"][0]["text"], "HI");
  engine.stall_readers(false);
}

TEST_F(Http, StoppingTellsClientsAndLeavesListenersSafe) {
  Client running = ask_for_stream(kText, kPrompt);
  engine.emit(0, {.tokens = {{kHi}}});
  Client failed = ask_for_stream(kText, kPrompt);
  engine.emit(1, {.finish = FinishReason::error, .error = "ffn rank 1 is lost"});
  server.reset();
  EXPECT_TRUE(engine.is_soon_cancelled(0));
  engine.emit(0, {.tokens = {{kHi}}});
  EXPECT_EQ(rest_of(running).at(1)["error"]["message"], "the server is shutting down");
  EXPECT_EQ(json(failed.read_response().body)["error"]["message"], "ffn rank 1 is lost");
  EXPECT_EQ(running.read_until_closed(), "");
}

TEST_F(Http, ARequestThatComesAfterTheStopIsTold) {
  server->drain(/*is_hurried=*/true);
  for (const Client::Response& response : {call("GET /health"), call(kText, kPrompt)}) {
    EXPECT_EQ(response.status, 503);
    EXPECT_EQ(json(response.body)["error"]["message"], "the server is shutting down");
  }
}

TEST_F(Http, StoppingDeliversAllThatTheEngineHasSent) {
  constexpr int kTokens = 2000;
  Client client = ask_for_stream(kText, kPrompt);
  for (int i = 1; i <= kTokens; ++i) {
    engine.emit(0, {.tokens = {{kHi}}, .finish = i == kTokens ? FinishReason::length : FinishReason::none});
  }
  const std::jthread stopper([this] { server.reset(); });
  const std::vector<Json> chunks = rest_of(client);
  ASSERT_EQ(chunks.size(), kTokens);
  EXPECT_EQ(chunks.back()["choices"][0]["finish_reason"], "length");
}

TEST_F(Http, StoppingDoesNotWaitForAClientThatNeverReads) {
  const Client client = ask_for_stream(kText, R"({"prompt": "x", "logprobs": 0})");
  engine.emit(0, {.tokens = std::vector<ScoredToken>(100'000, {kHi, FakeEngine::kLogprob})});
  server.reset();
  EXPECT_TRUE(engine.is_soon_cancelled(0));
}

TEST_F(Http, AnAddressThatCannotBeBoundNamesItsFlag) {
  const int port = server->port();
  EXPECT_EQ(server->url(), fmt::format("http://127.0.0.1:{}", port));
  EXPECT_THAT([&] { ApiServer({.port = port}, model, engine); },
              ThrowsMessage<Error>(AllOf(HasSubstr(std::to_string(port)), HasSubstr("--port"))));
  EXPECT_THAT([&] { ApiServer({.port = 65536}, model, engine); }, ThrowsMessage<Error>(HasSubstr("--port")));
  // Not a legal name, so no name server is asked.
  EXPECT_THAT([&] { ApiServer({.host = "no such..host", .port = 0}, model, engine); },
              ThrowsMessage<Error>(AllOf(HasSubstr("no such..host"), HasSubstr("--host"))));
}

}  // namespace
}  // namespace cleave::server
