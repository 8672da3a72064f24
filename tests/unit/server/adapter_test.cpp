#include "server/core/adapter.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "server/core/service.hpp"
#include "server/fake_engine.hpp"
#include "server/model_folder.hpp"

// The core with an API of plain text, to show that all of a reply's bytes come from its adapter.
namespace cleave::server {
namespace {

constexpr core::Dialect kPlainDialect{.error_response = [](const core::ApiError& error) {
  return http::Response{.status = error.status, .body = fmt::format("{}: {}", error.param, error.what())};
}};

class PlainWriter : public core::ReplyWriter {
 public:
  explicit PlainWriter(bool streams) : streams_(streams) {}

  void add_prompt_scores(int /*prompt*/, std::vector<ScoredToken> /*scores*/) override {}
  Events add_delta(int /*choice*/, core::ChoiceDelta delta, const core::Usage& /*of_choice*/) override {
    if (streams_) return {delta.reply.content + ";"};
    text_ += delta.reply.content;
    return {};
  }
  std::int64_t held_bytes() const override { return std::ssize(text_); }
  http::Cord finish_whole(const core::Usage& /*total*/) override { return text_; }
  Events finish_stream(const core::Usage& total) override {
    return {std::to_string(total.completion_tokens)};
  }
  Events fail_stream(const core::ApiError& error) override { return {error.what()}; }

 private:
  bool streams_;
  std::string text_;
};

/// Writes a stream in brackets, and a whole response after its status.
class RecordingResponder : public http::Responder {
 public:
  void add_headers(http::Headers /*headers*/) override {}
  void send(http::Response response) override {
    text += fmt::format("{} ", response.status);
    write_stream(std::move(response.body));
  }
  void open_stream() override { text += "["; }
  void write_stream(http::Cord bytes) override {
    while (!bytes.empty()) text += bytes.pop_front();
  }
  void close_stream() override { text += "]"; }
  bool is_abandoned() const override { return false; }
  void when_abandoned(std::function<void()> /*callback*/) override {}

  std::string text;
};

std::string plain_reply(bool streams, GenerationUpdate update, const core::CompletionLimits& limits = {}) {
  FakeEngine engine;
  core::Service service(ModelFolder().load(), engine, limits, /*seed=*/0, /*logs_requests=*/false);
  const auto responder = std::make_shared<RecordingResponder>();
  const core::Call call{.responder = responder, .dialect = &kPlainDialect};
  core::CompletionRequest request =
      service.new_request(call, {.stream = "live", .smaller_reply_advice = "go live"});
  request.stream = streams;
  request.add_prompt({.tokens = {kBos}});
  service.completions().start(call, std::make_shared<core::CompletionRequest>(std::move(request)),
                              std::make_unique<PlainWriter>(streams));
  engine.emit(0, {.tokens = {{kDef}}});
  engine.emit(0, std::move(update));
  service.completions().stop({503, "stopped"});
  return responder->text;
}

TEST(Adapter, WritesTheWholeReplyOrEveryEvent) {
  const GenerationUpdate last{.tokens = {{kHi}}, .finish = FinishReason::length};
  EXPECT_EQ(plain_reply(/*streams=*/false, last), "200 DEFHI");
  EXPECT_EQ(plain_reply(/*streams=*/true, last), "[DEF;HI;2]");
}

TEST(Adapter, ShapesErrorsAndNamesTheirFields) {
  const GenerationUpdate failure{.finish = FinishReason::error, .error = "lost"};
  EXPECT_EQ(plain_reply(/*streams=*/false, failure), "500 : lost");
  EXPECT_EQ(plain_reply(/*streams=*/true, failure), "[DEF;lost]");
  const std::string too_large = plain_reply(/*streams=*/false, {.tokens = {{kHi}}}, {.reply_bytes = 4});
  EXPECT_TRUE(too_large.starts_with("400 live: the reply would be larger") &&
              too_large.ends_with("; go live"))
      << too_large;
}

}  // namespace
}  // namespace cleave::server
