#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "bench/replay/base_url.hpp"
#include "bench/replay/summary.hpp"
#include "bench/replay/workload.hpp"

namespace cleave::replay {
namespace {

Result completed(double sent, double ttft, double ended, int input_tokens, int output_tokens) {
  return {.outcome = Outcome::completed,
          .due = sent,
          .sent = sent,
          .first_token = sent + ttft,
          .last_token = ended,
          .ended = ended,
          .input_tokens = input_tokens,
          .output_tokens = output_tokens};
}

TEST(Summary, FollowsTheDefinitions) {
  const std::vector<Result> results = {
      completed(1, 2, 7, 300, 5),
      completed(2, 10, 12, 150, 1),
      completed(3, 14, 20, 600, 2),
      {.outcome = Outcome::failed,
       .due = 4,
       .sent = 4,
       .ended = 21,
       .input_tokens = 9000,
       .cause = "HTTP 500"},
      {.due = 5, .sent = 5, .input_tokens = 9000},
  };
  const Summary summary = summarize(results, {});
  EXPECT_EQ(summary.completed, 3);
  EXPECT_EQ(summary.failures.at("HTTP 500").count, 1);
  EXPECT_EQ(summary.per_second(summary.input_tokens), 1050.0 / 20);
  EXPECT_EQ(summary.output_tokens, 8);
  EXPECT_EQ(summary.peak_input_tokens_per_second, 600.0 / 15);
  EXPECT_EQ(summary.ttft.value_or(Distribution{}).p50, 10);
  EXPECT_DOUBLE_EQ(summary.ttft.value_or(Distribution{}).p99, 13.92);
  EXPECT_EQ(summary.tpot.value_or(Distribution{}).p50, 2);  // between 1 and 3; one token has no TPOT
  EXPECT_EQ(summary.within_slo, 2);
  EXPECT_EQ(summarize(results, {.ttft_seconds = 20, .tpot_seconds = 0.5}).within_slo, 1);
  EXPECT_FALSE(summary.ran_late());
}

TEST(Summary, PoolsTheGapsOfAllCompletedReplies) {
  const Summary summary = summarize({{.outcome = Outcome::completed, .gaps = {1, 1, 9}},
                                     {.outcome = Outcome::completed, .gaps = {2, 3}},
                                     {.outcome = Outcome::failed, .gaps = {50}}},
                                    {});
  EXPECT_EQ(summary.itl.value_or(Distribution{}).p50, 2);
  EXPECT_EQ(summary.itl.value_or(Distribution{}).max, 9);
}

TEST(Summary, CountsTheTimeOfRequestsThatWereInterrupted) {
  EXPECT_EQ(summarize({completed(1, 1, 2, 10, 1), {.due = 2, .sent = 2, .ended = 9}}, {}).seconds, 8);
}

TEST(Summary, DetectsALateClient) {
  const auto is_late = [](int count, double lag) {
    std::vector<Result> results(1000);
    for (int i = 0; i < count; ++i) results[i].sent = lag;
    return summarize(results, {}).ran_late();
  };
  EXPECT_FALSE(is_late(1000, 0.09));
  EXPECT_FALSE(is_late(5, 0.24));
  EXPECT_TRUE(is_late(20, 0.11));
  EXPECT_TRUE(is_late(1, 0.26));
}

TEST(ReplyReader, ReadsAStreamThatIsCutAtEveryByte) {
  const std::vector<std::string> events = {
      ": a comment\r\n\r\n",
      "data: {\"choices\": [{\"text\": \"\", \"finish_reason\": null}], \"usage\": null}\r\n\r\n",
      "data:{\"choices\": [{\"text\": \"é\"}]}\n\n",
      "data: {\"choices\": [{\"text\": \"\", \"finish_reason\": \"length\"}]}\n\n",
      "data: [DONE]",
  };
  Result result;
  ReplyReader reader(result);
  for (std::size_t i = 0; i < events.size(); ++i) {
    for (const char byte : events[i]) reader.read(200, {&byte, 1}, i);
  }
  reader.end(200, "", 9);
  EXPECT_EQ(result.outcome, Outcome::completed);
  EXPECT_EQ(result.first_token, 1);
  EXPECT_EQ(result.last_token, 2);
  EXPECT_EQ(result.output_tokens, 2);
  EXPECT_EQ(result.gaps, std::vector{1.0F});
}

TEST(ReplyReader, CountsAnEmptyLastChunkAsATokenIfTheUsageDoes) {
  Result result;
  ReplyReader reader(result);
  reader.read(200, "data: {\"choices\": [{\"text\": \"a\"}]}\n\n", 1);
  reader.read(200, "data: {\"choices\": [{\"text\": \"\", \"finish_reason\": \"stop\"}]}\n\n", 2);
  reader.read(200, "data: {\"usage\": {\"completion_tokens\": 2}}\n\n", 3);
  reader.end(200, "", 4);
  EXPECT_EQ(result.last_token, 2);
}

TEST(ReplyReader, NamesEachFailure) {
  const auto failure_of = [](long status, std::string_view body, const std::string& broken = "") {
    Result result;
    ReplyReader reader(result);
    reader.read(status, body, 0);
    reader.end(status, broken, 0);
    EXPECT_EQ(result.outcome, Outcome::failed);
    return result.cause + "|" + result.detail;
  };
  const std::string token = "data: {\"choices\": [{\"text\": \"a\"}]}\n\n";
  EXPECT_EQ(failure_of(503, R"({"error": {"message": "full\n\u001b"}})"), "HTTP 503|full  ");
  EXPECT_EQ(failure_of(502, "<html>"), "HTTP 502|<html>");
  EXPECT_EQ(failure_of(0, "", "refused"), "refused|");
  EXPECT_EQ(failure_of(200, token, "reset"), "reset|");
  EXPECT_EQ(failure_of(200, token), "a stream that was cut short|");
  EXPECT_EQ(failure_of(200, token + "data: {\"error\": \"lost\"}\n\ndata: [DONE]\n\n"),
            "an error in the stream|lost");
  EXPECT_EQ(failure_of(200, "error: {\"message\": \"lost\"}\n\n"), "an error in the stream|lost");
  EXPECT_EQ(failure_of(200, "data:[1\n\n"), "a malformed stream|[1");
  EXPECT_EQ(failure_of(200, "data: {\"choices\": 7}\n\ndata: [DONE]\n\n"), "a reply that streamed no token|");
}

TEST(Workload, SamplesExponentialGaps) {
  const WorkloadOptions options{.count = 20'000, .requests_per_second = 50, .seed = 3};
  const std::vector<Arrival> arrivals = plan_arrivals(options);
  int longer_than_the_mean = 0;
  for (std::size_t i = 1; i < arrivals.size(); ++i) {
    longer_than_the_mean += arrivals[i].seconds - arrivals[i - 1].seconds > 1.0 / 50;
  }
  EXPECT_NEAR(arrivals.back().seconds, 400, 10);
  EXPECT_NEAR(longer_than_the_mean / 20'000.0, 0.368, 0.012);  // 1 / e
  EXPECT_EQ(plan_arrivals(options).back().seconds, arrivals.back().seconds);
  EXPECT_NE(plan_arrivals({.count = 2, .requests_per_second = 50, .seed = 4})[1].seconds,
            arrivals[1].seconds);
}

TEST(BaseUrl, TakesTheFormsThatUsersType) {
  for (const char* text :
       {"localhost:81", "http://localhost:81/", "http://localhost:81/v1/", "localhost:81/v1/completions"}) {
    EXPECT_EQ(BaseUrl(text).full, "http://localhost:81/v1") << text;
    EXPECT_TRUE(BaseUrl(text).is_loopback);
  }
  const BaseUrl behind_a_proxy("https://me:secret@example.invalid/llm");
  EXPECT_EQ(behind_a_proxy.full, "https://me:secret@example.invalid/llm/v1");
  EXPECT_EQ(behind_a_proxy.shown, "https://example.invalid/llm/v1");
  EXPECT_FALSE(behind_a_proxy.is_loopback);
  for (const char* text : {"", "ftp://localhost", "localhost:port", "localhost?a=b"}) {
    EXPECT_THROW(BaseUrl{text}, Error) << text;
  }
}

}  // namespace
}  // namespace cleave::replay
