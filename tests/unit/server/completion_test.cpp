#include <algorithm>
#include <limits>
#include <random>

#include <fmt/core.h>

#include "server/api_fixture.hpp"
#include "server/core/stop_filter.hpp"

namespace cleave::server {
namespace {

constexpr std::string_view kHello = R"("messages": [{"role": "user", "content": "x"}])";

class Completing : public ApiFixture {
 protected:
  /// The one choice of a text completion, having checked that its stream adds up to the same.
  Json choice_for(std::string_view body) const {
    Json choice = whole(kText, body)["choices"][0];
    std::string text;
    Json logprobs;
    Json finish_reason;
    for (Json& chunk : streamed(kText, body)) {
      Json& part = chunk["choices"][0];
      EXPECT_TRUE(finish_reason.is_null());
      finish_reason = part["finish_reason"];
      text += part["text"].get<std::string>();
      for (const auto& column : part["logprobs"].items()) {
        for (const Json& cell : column.value()) logprobs[column.key()].push_back(cell);
      }
    }
    EXPECT_EQ(choice["text"], text);
    EXPECT_EQ(logprobs, choice["logprobs"]);
    EXPECT_EQ(finish_reason, choice["finish_reason"]);
    return choice;
  }

  Json text_with(std::string_view members) const {
    return choice_for(fmt::format(R"({{"prompt": "x", {}}})", members))["text"];
  }

  Json chat_with(std::string_view members) const {
    return whole(kChat, fmt::format("{{{}, {}}}", kHello, members));
  }
};

TEST_F(Completing, AStopStringNeverLeaks) {
  engine.set_script({kDef, byte_token('G'), kHi, kEos});
  EXPECT_EQ(text_with(R"("stop": "FGH")"), "DE");
  EXPECT_EQ(text_with(R"("stop": "HIX")"), "DEFGHI");
  EXPECT_EQ(text_with(R"("stop": "HIX", "max_tokens": 3)"), "DEFGHI");
  EXPECT_EQ(text_with(R"("stop": ["I", "GH"])"), "DEF");
  EXPECT_EQ(text_with(R"("stop": "FGH", "include_stop_str_in_output": true)"), "DEFGH");
  EXPECT_EQ(text_with(R"("stop": ["E", "FG", "I"], "min_tokens": 2)"), "DEFGH");
}

TEST_F(Completing, AStopStringCancelsTheRequestAndDropsLaterTokens) {
  Client client = ask_for_stream(kText, R"({"prompt": "x", "stop": "E", "return_token_ids": true})");
  engine.emit(0, {.tokens = {{kDef}, {kHi}}});
  Json choice = rest_of(client).at(0)["choices"][0];
  EXPECT_EQ(choice["finish_reason"], "stop");
  EXPECT_EQ(choice["token_ids"], Json::array({kDef}));
  EXPECT_TRUE(engine.is_soon_cancelled(0));
}

TEST(StopFilter, AgreesWithASearchOfTheTextSoFar) {
  std::mt19937 random(1);
  const auto word = [&](int least) {
    std::string text(least + (random() % 4), ' ');
    for (char& letter : text) letter = "ab"[random() % 2];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops = {word(2), word(3)};
    core::StopFilter filter(stops, /*keeps_stop=*/false);
    std::string text;
    std::string shown;
    std::size_t match = std::string::npos;
    for (int i = 0; i < 6 && match == std::string::npos; ++i) {
      const std::string piece = word(0);
      text += piece;
      shown += filter.push(piece, /*armed=*/true);
      match = std::min(text.find(stops[0]), text.find(stops[1]));
      ASSERT_EQ(filter.has_stopped(), match != std::string::npos);
    }
    ASSERT_EQ(shown + filter.finish(), text.substr(0, match));
  }
}

TEST_F(Completing, ACharacterOverThreeTokensArrivesWhole) {
  engine.set_script(byte_tokens("€"));
  EXPECT_EQ(text_with(R"("max_tokens": 3)"), "€");
  EXPECT_EQ(text_with(R"("max_tokens": 2)"), "\uFFFD");
  Json logprobs = choice_for(R"({"prompt": "x", "max_tokens": 3, "logprobs": 0})")["logprobs"];
  EXPECT_EQ(logprobs["tokens"], json(R"(["bytes:\\xe2", "bytes:\\x82", "bytes:\\xac"])"));
}

TEST_F(Completing, AReplyCompletesACharacterThatThePromptCuts) {
  engine.set_script({byte_token(0xAC)});
  const Json prompt = byte_tokens("a\xE2\x82");
  EXPECT_EQ(choice_for(Json{{"prompt", prompt}, {"max_tokens", 1}, {"echo", true}}.dump())["text"], "a€");
}

TEST_F(Completing, AStopTokenIsCountedButNotShown) {
  engine.set_script({kBos, kDef, kEos, kHi});
  EXPECT_EQ(text_with(R"("skip_special_tokens": false)"), "<s>DEF");
  EXPECT_EQ(text_with(R"("ignore_eos": true, "max_tokens": 4)"), "DEFHI");
  EXPECT_EQ(text_with(R"("ignore_eos": true, "stop_token_ids": [260], "skip_special_tokens": false)"),
            "<s>DEF</s>");
  EXPECT_EQ(whole(kText, R"({"prompt": [5, 6]})")["usage"],
            json(R"({"prompt_tokens": 2, "completion_tokens": 3, "total_tokens": 5,
                    "prompt_tokens_details": {"cached_tokens": 0}})"));
}

TEST_F(Completing, OnlyANewTurnLosesItsLeadingSpace) {
  engine.set_script({kSpace, kHi, kEos});
  EXPECT_EQ(text_with(R"("n": 1)"), " HI");
  EXPECT_EQ(chat_with(R"("n": 1)")["choices"][0]["message"]["content"], "HI");
  EXPECT_EQ(chat_with(R"("continue_final_message": true)")["choices"][0]["message"]["content"], " HI");
}

TEST_F(Completing, EchoScoresThePromptAndPlacesEachToken) {
  engine.set_script({kDef, kHi});
  Json choice = choice_for(R"({"prompt": "é b", "echo": true, "logprobs": 1, "max_tokens": 2})");
  EXPECT_EQ(choice["text"], "é bDEFHI");
  Json& logprobs = choice["logprobs"];
  EXPECT_EQ(logprobs["tokens"], json(R"(["<s>", " ", "bytes:\\xc3", "bytes:\\xa9", " ", "b", "DEF", "HI"])"));
  EXPECT_EQ(logprobs["text_offset"], json("[0, 0, 0, 0, 1, 2, 3, 6]"));
  EXPECT_TRUE(logprobs["token_logprobs"][0].is_null());
  EXPECT_TRUE(logprobs["top_logprobs"][0].is_null());
  EXPECT_EQ(logprobs["top_logprobs"][6], (Json{{"bytes:\\x80", -1.0}, {"DEF", FakeEngine::kLogprob}}));
}

TEST_F(Completing, EchoWithNoNewTokensOnlyScores) {
  engine.set_script({});
  Json choice = choice_for(
      R"({"prompt": [0, 259], "echo": true, "logprobs": 0, "max_tokens": 0, "return_tokens_as_token_ids": true})");
  EXPECT_EQ(choice["text"], "<s>DEF");
  EXPECT_EQ(choice["finish_reason"], "length");
  EXPECT_EQ(choice["logprobs"]["tokens"], json(R"(["token_id:0", "token_id:259"])"));
  EXPECT_EQ(choice_for(R"({"prompt": [260], "echo": true, "max_tokens": 0})")["text"], "HI");
}

TEST_F(Completing, APromptIsScoredOnceForAllItsChoices) {
  for (const bool streams : {false, true}) {
    const auto first = static_cast<RequestId>(engine.request_count());
    Client client = connect();
    client.send(kText,
                fmt::format(R"({{"prompt": [259, 260], "n": 2, "echo": true, "logprobs": 0, "stream": {}}})",
                            streams));
    EXPECT_TRUE(engine.request(first).score_prompt);
    EXPECT_FALSE(engine.request(first + 1).score_prompt);
    engine.emit(first + 1, {.tokens = {{kDef, -2}}, .finish = FinishReason::length});
    engine.emit(first, {.prompt = {{kHi, -1}}, .tokens = {{kHi, -3}}, .finish = FinishReason::length});
    Json choices;
    for (Json& body : streams ? rest_of(client) : std::vector{json(client.read_response().body)}) {
      for (Json& choice : body["choices"]) choices[choice["index"].get<int>()] = choice;
    }
    EXPECT_EQ(choices[0]["logprobs"]["token_logprobs"], json("[null, -1, -3]"));
    EXPECT_EQ(choices[1]["logprobs"]["token_logprobs"], json("[null, -1, -2]"));
    EXPECT_EQ(choices[1]["logprobs"]["text_offset"], json("[0, 3, 5]"));
    EXPECT_EQ(choices[1]["text"], "DEFHIDEF");
  }
}

TEST_F(Completing, AWholeReplyEndsAtItsLimitAndAStreamHasNone) {
  restart(folder.load(), {.port = 0, .limits = {.reply_bytes = 30}});
  engine.set_script(std::vector(20, kDef));
  EXPECT_EQ(text_with(R"("max_tokens": 10)").get<std::string>().size(), 30);
  constexpr std::string_view kLonger = R"({"prompt": "x", "max_tokens": 11})";
  EXPECT_EQ(streamed(kText, kLonger).size(), 11);
  for (const auto& response :
       {call(kText, kLonger), call(kText, R"({"prompt": "x", "max_tokens": 6, "n": 2})"),
        call("POST /detokenize", Json{{"tokens", std::vector(11, kDef)}}.dump())}) {
    EXPECT_EQ(response.status, 400);
    EXPECT_EQ(json(response.body)["error"]["code"], "reply_too_large");
  }
}

TEST_F(Completing, WholeRepliesShareALimitThatTheLargestPaysFor) {
  restart(folder.load(), {.port = 0, .limits = {.all_reply_bytes = 30}});
  Client large = connect();
  large.send(kText, R"({"prompt": "x"})");
  engine.emit(0, {.tokens = std::vector<ScoredToken>(8, {kDef})});
  Client small = connect();
  small.send(kText, R"({"prompt": "x"})");
  engine.emit(1, {.tokens = std::vector<ScoredToken>(3, {kDef})});
  EXPECT_EQ(large.read_response().status, 503);
  EXPECT_TRUE(engine.is_soon_cancelled(0));
  engine.emit(1, {.tokens = std::vector<ScoredToken>(7, {kDef}), .finish = FinishReason::length});
  EXPECT_EQ(small.read_response().status, 200);
}

TEST_F(Completing, LogprobsReadBackExactlyAndAreAlwaysJson) {
  using Limits = std::numeric_limits<float>;
  Client client = ask_for_stream(kText, R"({"prompt": "x", "logprobs": 0})");
  engine.emit(0, {.tokens = {{kHi, -1.2345678F},
                             {kHi, -Limits::denorm_min()},
                             {kHi, -Limits::infinity()},
                             {kPadding, Limits::quiet_NaN()}}});
  Json logprobs = next_chunk(client)["choices"][0]["logprobs"];
  EXPECT_EQ(logprobs["token_logprobs"].get<std::vector<double>>(),
            (std::vector<double>{-1.2345678F, -Limits::denorm_min(), -9999, -9999}));
  EXPECT_EQ(logprobs["tokens"][3], "token_id:270");
}

TEST_F(Completing, ChatLogprobsCarryBytes) {
  engine.set_script({kHi});
  Json entry = chat_with(R"("max_tokens": 1, "logprobs": true, "top_logprobs": 1)")["choices"][0]["logprobs"];
  EXPECT_EQ(entry, json(R"({"content": [{"token": "HI", "logprob": -0.10000000149011612, "bytes": [72, 73],
      "top_logprobs": [{"token": "bytes:\\x80", "logprob": -1.0, "bytes": [128]}]}]})"));
}

TEST_F(Completing, AUsageChunkComesOnlyWhenAskedFor) {
  engine.set_script({kHi, kEos});
  for (Json& chunk : streamed(kChat, fmt::format("{{{}}}", kHello))) {
    EXPECT_EQ(chunk["choices"].size(), 1);
    EXPECT_FALSE(chunk.contains("usage"));
  }
  auto chunks = streamed(kText, R"({"prompt": [5], "n": 2, "stream_options": {"include_usage": true}})");
  ASSERT_EQ(chunks.size(), 5);
  EXPECT_EQ(chunks[4]["choices"], Json::array());
  EXPECT_EQ(chunks[4]["usage"], json(R"({"prompt_tokens": 1, "completion_tokens": 4, "total_tokens": 5,
                    "prompt_tokens_details": {"cached_tokens": 0}})"));
  chunks.pop_back();
  for (Json& chunk : chunks) EXPECT_TRUE(chunk["choices"].size() == 1 && chunk.at("usage").is_null());
}

TEST_F(Completing, OnlyTheFirstChatChunkHasTheRoleAndThePrompt) {
  engine.set_script({kHi, kEos});
  auto chunks = streamed(kChat, fmt::format(R"({{{}, "return_token_ids": true}})", kHello));
  ASSERT_EQ(chunks.size(), 3);
  EXPECT_EQ(chunks[0]["prompt_token_ids"], Json(engine.request(0).prompt));
  EXPECT_FALSE(chunks[1].contains("prompt_token_ids"));
  EXPECT_EQ(chunks[0]["choices"][0]["delta"], json(R"({"role": "assistant", "content": ""})"));
  EXPECT_EQ(chunks[1]["choices"][0]["delta"], json(R"({"content": "HI"})"));
  EXPECT_EQ(chunks[2]["choices"][0]["token_ids"], Json::array({kEos}));
}

TEST_F(Completing, ChoicesKeepTheirPlacesWhateverOrderTheyEndIn) {
  Client client = connect();
  client.send(kText, R"({"prompt": [[5], [6, 7]], "n": 2, "seed": 9, "return_token_ids": true})");
  for (int id = 3; id >= 0; --id) {
    EXPECT_EQ(engine.request(id).sampling.seed, 9 + (id % 2));
    engine.emit(id, {.tokens = {{byte_token('0' + id)}}, .finish = FinishReason::length});
  }
  Json body = json(client.read_response().body);
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(body["choices"][i]["index"], i);
    EXPECT_EQ(body["choices"][i]["text"], std::to_string(i));
    EXPECT_EQ(body["choices"][i]["prompt_token_ids"], json(i < 2 ? "[5]" : "[6, 7]"));
  }
  EXPECT_EQ(body["usage"]["prompt_tokens"], 3);
}

TEST_F(Completing, AnEngineFailureIsAnErrorAndCancelsTheOtherChoices) {
  Client client = connect();
  client.send(kText, R"({"prompt": "x", "n": 2})");
  engine.emit(1, {.finish = FinishReason::error, .error = "ffn rank 1 is lost"});
  const Client::Response response = client.read_response();
  EXPECT_EQ(response.status, 500);
  EXPECT_EQ(json(response.body)["error"]["message"], "ffn rank 1 is lost");
  EXPECT_TRUE(engine.is_soon_cancelled(0));

  engine.set_script({kHi});
  EXPECT_EQ(streamed(kText, R"({"prompt": "x"})").at(1)["error"]["type"], "server_error");
}

TEST_F(Completing, AChatHasOneBos) {
  engine.set_script({kEos});
  constexpr std::string_view kBegun =
      R"("messages": [{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}])";
  for (const char* members :
       {R"("n": 1)", R"("continue_final_message": true)", R"("add_special_tokens": true)"}) {
    for (const std::string_view messages : {kHello, kBegun}) {
      whole(kChat, fmt::format("{{{}, {}}}", messages, members));
      const std::vector<TokenId> prompt = engine.request(engine.request_count() - 1).prompt;
      EXPECT_EQ(prompt.front(), kBos) << messages << members;
      EXPECT_EQ(std::ranges::count(prompt, kBos), 1) << messages << members;
    }
  }
}

TEST_F(Completing, EveryChunkCanCarryItsChoicesUsage) {
  engine.set_script({kHi, kEos});
  std::vector<int> totals;
  for (Json& chunk : streamed(kText, R"({"prompt": [5], "n": 2,
                              "stream_options": {"include_usage": true, "continuous_usage_stats": true}})")) {
    totals.push_back(chunk["usage"]["total_tokens"]);
  }
  EXPECT_EQ(totals, (std::vector{2, 3, 2, 3, 5}));
}

/// A model whose markers are special tokens, and which is free to call tools.
class Calling : public Completing {
 protected:
  Calling() {
    Json added;
    for (const char* marker : {"<think>", "</think>", "<tool_call>", "</tool_call>"}) {
      added[std::to_string(kHi + 1 + added.size())] = {{"content", marker}, {"special", true}};
    }
    folder.write("tokenizer_config.json",
                 Json{{"eos_token", "</s>"}, {"added_tokens_decoder", added}}.dump());
    engine.max_model_len = 1024;
    restart(folder.load());
    std::vector<TokenId> script = model.require_tokenizer().encode(
        R"(<think>hm</think>So<tool_call>{"name": "f", "arguments": {"c": "ls 2>&1"}}</tool_call>)"
        R"(<tool_call>{"name": "g"}</tool_call></s>)",
        /*add_special_tokens=*/false);
    engine.set_script(std::move(script));
  }

  Json choice_with(std::string_view members) const {
    return chat_with(fmt::format("{}, {}", kTools, members))["choices"][0];
  }

  static constexpr std::string_view kTools = R"("tools": [{"function": {"name": "f"}}])";
};

TEST_F(Calling, AMessageHasReasoningContentAndCalls) {
  Json choice = choice_with(R"("n": 1)");
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  Json& calls = choice["message"]["tool_calls"];
  EXPECT_NE(calls[0]["id"], calls[1]["id"]);
  for (Json& call : calls) EXPECT_EQ(call.erase("id"), 1);
  EXPECT_EQ(choice["message"], json(R"({"role": "assistant", "content": "So", "reasoning": "hm",
      "reasoning_content": "hm", "tool_calls": [
        {"type": "function", "function": {"name": "f", "arguments": "{\"c\": \"ls 2>&1\"}"}},
        {"type": "function", "function": {"name": "g", "arguments": "{}"}}]})"));
  EXPECT_EQ(chat_with(kTools)["usage"]["completion_tokens_details"]["reasoning_tokens"], 4);
  EXPECT_FALSE(choice_with(R"("include_reasoning": false)")["message"].contains("reasoning"));
}

TEST_F(Calling, StopStringsApplyToTheContentAlone) {
  for (const char* stop : {"hm", "<", "think", "m</think>S", "mS", "ls", "name"}) {
    Json choice = choice_with(fmt::format(R"("stop": "{}")", stop));
    EXPECT_EQ(choice["message"]["reasoning"], "hm") << stop;
    EXPECT_EQ(choice["message"]["content"], "So") << stop;
    EXPECT_EQ(choice["message"]["tool_calls"].size(), 2) << stop;
  }
  Json cut = choice_with(R"("stop": ["h", "o"])");
  EXPECT_EQ(cut["finish_reason"], "stop");
  EXPECT_EQ(cut["message"],
            json(R"({"role": "assistant", "content": "S", "reasoning": "hm", "reasoning_content": "hm"})"));
  EXPECT_EQ(choice_with(R"("stop": "oh")")["message"]["content"], "So");  // held back, until the call came
}

TEST_F(Calling, AStreamNamesEachCallOnce) {
  Json pieces;
  for (Json& chunk : streamed(kChat, fmt::format("{{{}, {}}}", kHello, kTools))) {
    for (Json& call : chunk["choices"][0]["delta"]["tool_calls"]) {
      Json& seen = pieces[call["index"].get<int>()];
      EXPECT_EQ(call.contains("id"), seen.is_null());
      EXPECT_EQ(call["function"].contains("name"), seen.is_null());
      seen =
          (seen.is_null() ? "" : seen.get<std::string>()) + call["function"]["arguments"].get<std::string>();
    }
  }
  EXPECT_EQ(pieces, json(R"(["{\"c\": \"ls 2>&1\"}", "{}"])"));
}

TEST_F(Calling, OneCallEndsAReplyThatMayNotMakeSeveral) {
  Json choice = choice_with(R"("parallel_tool_calls": false)");
  EXPECT_EQ(choice["finish_reason"], "tool_calls");
  EXPECT_EQ(choice["message"]["tool_calls"].size(), 1);
  EXPECT_TRUE(engine.is_soon_cancelled(0));
}

TEST_F(Calling, AReplyThatIsCutOffSaysSoAndShowsNoMarkup) {
  Json thinking = choice_with(R"("max_tokens": 3)");
  EXPECT_EQ(thinking["finish_reason"], "length");
  EXPECT_EQ(thinking["message"],
            json(R"({"role": "assistant", "content": null, "reasoning": "hm", "reasoning_content": "hm"})"));
  EXPECT_EQ(choice_with(R"("max_tokens": 10)")["message"]["content"], "So");
  Json calling = choice_with(R"("max_tokens": 37)");
  EXPECT_EQ(calling["finish_reason"], "length");
  EXPECT_EQ(calling["message"]["tool_calls"][0]["function"]["arguments"], R"({"c)");
}

TEST_F(Calling, NothingIsParsedThatWasNotAskedFor) {
  EXPECT_FALSE(choice_with(R"("tool_choice": "none")")["message"].contains("tool_calls"));
  EXPECT_EQ(text_with(R"("max_tokens": 6, "skip_special_tokens": false)"), "<think>hm</think>So");
}

TEST_F(Completing, TokenIdsNeedNoTokenizer) {
  folder.remove("tokenizer.json");
  restart(folder.load("{}", /*tokenizer_required=*/false));
  engine.set_script({kHi});
  Json choice = choice_for(R"({"prompt": [5, 6], "max_tokens": 1, "echo": true, "logprobs": 0})");
  EXPECT_EQ(choice["text"], "");
  EXPECT_EQ(choice["logprobs"]["tokens"], json(R"(["token_id:5", "token_id:6", "token_id:260"])"));
  for (const auto& response :
       {call(kText, R"({"prompt": "x"})"), call(kChat, fmt::format("{{{}}}", kHello)),
        call(kText, R"({"prompt": [5], "stop": "x"})"), call("POST /detokenize", R"({"tokens": [5]})")}) {
    EXPECT_EQ(response.status, 400);
    EXPECT_NE(response.body.find("tokenizer"), std::string::npos) << response.body;
  }
}

}  // namespace
}  // namespace cleave::server
