#include "cli/conversation.hpp"

#include <iostream>
#include <sstream>

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "cli/prefill_bar.hpp"
#include "server/fake_engine.hpp"
#include "server/model_folder.hpp"

namespace cleave::server {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Redirect {
 public:
  explicit Redirect(std::ios& stream) : stream_(stream), original_(stream.rdbuf(&buffer)) {}
  ~Redirect() { stream_.rdbuf(original_); }

  std::stringbuf buffer;

 private:
  std::ios& stream_;
  std::streambuf* original_;
};

class Terminal : public testing::Test {
 protected:
  Terminal() { engine.set_script({kSpace, kHi, kEos}); }

  void chat(const std::string& input, const cli::ReplyOptions& options = {}) {
    in.buffer.str(input);
    cli::chat_in_terminal(engine, model, options);
  }

  std::string prompt(RequestId id) {
    return model.require_tokenizer().decode(engine.request(id).prompt, false);
  }

  ModelFolder folder;
  core::ServedModel model = folder.load();
  FakeEngine engine;
  Redirect in{std::cin};
  Redirect out{std::cout};
  Redirect err{std::cerr};
};

TEST_F(Terminal, GeneratePrintsOnlyTheReply) {
  cli::generate_reply(engine, model, "x\xFF",
                      {.max_tokens = 5, .temperature = 0, .seed = 3, .system_prompt = "s"});
  EXPECT_EQ(out.buffer.str(), "HI\n");
  EXPECT_EQ(err.buffer.str(), "");
  EXPECT_EQ(prompt(0), "<s>s:s;u:x\uFFFD;a:");
  const GenerationRequest request = engine.request(0);
  EXPECT_EQ(request.max_tokens, 5);
  EXPECT_EQ(request.sampling.temperature, 0);
  EXPECT_EQ(request.sampling.seed, 3);
}

TEST_F(Terminal, ChatKeepsHistoryUntilClearedAndEndsOnExit) {
  chat("one\r\n\ntwo\n/clear\nthree\n/exit\nfour\n", {.system_prompt = "s"});
  EXPECT_EQ(out.buffer.str(), "HI\nHI\nHI\n");
  EXPECT_EQ(prompt(1), "<s>s:s;u:one;a:HI;u:two;a:");
  EXPECT_EQ(prompt(2), "<s>s:s;u:three;a:");
}

TEST_F(Terminal, ChatOutlivesAFullContext) {
  const std::string filler(25, 'f');
  chat(fmt::format("{}\ntwo\n{}\nthree", filler, std::string(100, 'x')));
  EXPECT_EQ(out.buffer.str(), "HI\nHI\nHI\n");
  EXPECT_EQ(prompt(1), "<s>u:" + filler + ";a:HI;u:two;a:");
  EXPECT_EQ(prompt(2), "<s>u:two;a:HI;u:three;a:");
  EXPECT_THAT(err.buffer.str(), HasSubstr("the message is too long"));
  EXPECT_THAT(err.buffer.str(), HasSubstr("forgot its oldest turn"));
}

TEST_F(Terminal, AReplyThatTheContextCutsSaysSo) {
  cli::generate_reply(engine, model, std::string(56, 'x'), {.max_tokens = 100});
  EXPECT_EQ(engine.request(0).max_tokens, 2);
  EXPECT_THAT(err.buffer.str(), HasSubstr("was cut"));
}

TEST_F(Terminal, DeepSeekV4ThinksAloudAndForgetsItsThoughts) {
  model = folder.load_without_template("deepseek_v4");
  engine.max_model_len = 256;
  std::vector<TokenId> reply = byte_tokens("hm</think>so");
  reply.push_back(kEos);
  engine.set_script(reply);
  chat("one\ntwo\n", {.reasoning_effort = "low"});
  EXPECT_EQ(out.buffer.str(), "so\nso\n");
  EXPECT_THAT(err.buffer.str(), HasSubstr("[thinking]\nhm\n[end of thinking]\n"));
  // This tokenizer decodes ▁ as a space.
  EXPECT_EQ(prompt(1),
            "<｜begin of sentence｜><｜User｜>one<｜Assistant｜></think>so<｜end of sentence｜>"
            "<｜User｜>two<｜Assistant｜><think>");
}

TEST_F(Terminal, OnlyASlowPromptHasABarAndTheReplyErasesIt) {
  using namespace std::chrono_literals;
  const auto shown = [&](bool is_terminal, Clock::duration half_time) {
    err.buffer.str("");
    const Clock::time_point start;
    cli::PrefillBar bar(8000, is_terminal, start);
    bar.record({.prefilled_tokens = 0}, start);
    bar.record({.prefilled_tokens = 4000}, start + half_time);
    bar.draw(start + half_time);
    bar.record({.tokens = {{kHi}}}, start + 1h);
    bar.draw(start + 1h);
    return err.buffer.str();
  };
  const std::string line = "[##########          ] 50% of 8000 prompt tokens, 9 s left";
  EXPECT_EQ(shown(true, 9s), '\r' + line + '\r' + std::string(line.size(), ' ') + '\r');
  EXPECT_THAT(shown(true, 5min), HasSubstr("5 min left"));
  EXPECT_EQ(shown(true, 900ms), "");
  EXPECT_EQ(shown(false, 9s), "");
}

TEST_F(Terminal, FailuresAreErrorsThatNameTheCause) {
  const auto fails = [](const char* cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
  EXPECT_THAT([&] { cli::generate_reply(engine, model, std::string(58, 'x'), {}); },
              fails("--max-model-len"));
  EXPECT_THAT([&] { chat("", {.reasoning_effort = "huge"}); }, fails("'--reasoning-effort' must be"));
  engine.set_script({kHi});
  EXPECT_THAT([&] { chat("x"); }, fails("the script ran out"));
  model.chat_encoder.reset();
  EXPECT_THAT([&] { chat(""); }, fails("--chat-template"));
}

}  // namespace
}  // namespace cleave::server
