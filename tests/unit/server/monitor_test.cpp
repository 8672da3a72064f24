#include "server/monitor/monitor.hpp"

#include <chrono>
#include <string>

#include <gtest/gtest.h>

#include "server/fake_engine.hpp"
#include "server/monitor/countdown.hpp"

namespace cleave::monitor {
namespace {

using namespace std::chrono_literals;
using Ended = decltype(RequestTotals::ended);  // stop, length, abort, error

class RequestMeterTest : public testing::Test {
 protected:
  RequestId submit(int max_tokens = 8) { return submit_choices(1, 5, max_tokens).front(); }

  std::vector<RequestId> submit_choices(int count, int prompt_tokens, int max_tokens) {
    const Engine::Submission choice{{.prompt = std::vector<TokenId>(prompt_tokens), .max_tokens = max_tokens},
                                    [this](const GenerationUpdate&) { ++updates_heard; }};
    return meter.submit(++last_number, std::vector(count, choice));
  }

  void prefill(Clock::duration delay, RequestId id, int tokens, int cached = 0) {
    now += delay;
    engine.emit(id, {.cached_tokens = cached, .prefilled_tokens = tokens});
  }

  OpenCompletion first_listed() const { return meter.open_completions().listed.at(0); }

  void after(Clock::duration delay, RequestId id, int tokens, FinishReason finish = FinishReason::none) {
    now += delay;
    engine.emit(id, {.tokens = std::vector<ScoredToken>(tokens), .finish = finish, .cached_tokens = 2});
  }

  Clock::time_point now;
  int last_number = 0;
  int updates_heard = 0;
  server::FakeEngine engine;
  RequestMeter meter{engine, [this] { return now; }};
};

TEST_F(RequestMeterTest, TimesEachPartOfAReply) {
  const RequestId id = submit();
  after(1s, id, 0);  // a part of the prompt was scored
  EXPECT_EQ(meter.totals().prompt_tokens, 0);
  after(1s, id, 1);
  after(500ms, id, 2);
  after(250ms, id, 1, FinishReason::length);

  const RequestTotals totals = meter.totals();
  EXPECT_EQ(updates_heard, 4);
  EXPECT_EQ(totals.prompt_tokens, 5);
  EXPECT_EQ(totals.cached_tokens, 2);
  EXPECT_EQ(totals.generated_tokens, 4);
  EXPECT_EQ(totals.ended, (Ended{0, 1, 0, 0}));
  EXPECT_EQ(totals.first_token_seconds.sample_sum, 2);
  EXPECT_EQ(totals.token_gap_seconds.sample_count, 3U);
  EXPECT_EQ(totals.token_gap_seconds.sample_sum, 0.75);
  EXPECT_EQ(totals.seconds_per_token.sample_sum, 0.25);
  EXPECT_EQ(totals.whole_seconds.sample_sum, 2.75);
  EXPECT_EQ(totals.prompt_lengths.sample_sum, 5);
  EXPECT_EQ(totals.reply_lengths.sample_sum, 4);
}

TEST_F(RequestMeterTest, ARequestEndsOnce) {
  const RequestId left = submit();
  meter.cancel(left);
  EXPECT_TRUE(engine.is_soon_cancelled(left));
  after(1s, left, 1, FinishReason::length);  // it was under way
  meter.cancel(left);

  const RequestId failed = submit();
  after(1s, failed, 0, FinishReason::error);
  meter.cancel(failed);

  const RequestId met_a_stop_string = submit();
  after(1s, met_a_stop_string, 1);
  meter.cancel(met_a_stop_string, Outcome::stop);

  const RequestTotals totals = meter.totals();
  EXPECT_EQ(totals.ended, (Ended{1, 0, 1, 1}));
  EXPECT_EQ(totals.prompt_tokens, 5);
  EXPECT_EQ(totals.generated_tokens, 1);
  EXPECT_EQ(totals.whole_seconds.sample_count, 1U);
  EXPECT_EQ(totals.seconds_per_token.sample_count, 0U);
}

TEST_F(RequestMeterTest, ARequestMayEndBeforeItHasAnId) {
  engine.set_script({7, 8});
  meter.cancel(submit(2));
  meter.cancel(submit(0));

  const RequestTotals totals = meter.totals();
  EXPECT_EQ(totals.ended, (Ended{0, 2, 0, 0}));
  EXPECT_EQ(totals.prompt_tokens, 10);
  EXPECT_EQ(totals.first_token_seconds.sample_count, 1U);
}

TEST_F(RequestMeterTest, APromptCountsAsItIsComputedAndItsCacheHitsNeverAtOnce) {
  const RequestId id = submit_choices(1, 100, 8).front();
  const auto counts = [&] {
    return std::pair<int, int>(meter.totals().prompt_tokens, meter.totals().cached_tokens);
  };
  prefill(1s, id, 60, /*cached=*/60);
  EXPECT_EQ(counts(), std::pair(0, 0));
  prefill(1s, id, 70, /*cached=*/60);
  EXPECT_EQ(counts(), std::pair(25, 15));
  EXPECT_EQ(meter.totals().first_token_seconds.sample_count, 0U);
  for (int i = 0; i < 2; ++i) {
    now += 1s;
    engine.emit(id, {.tokens = {{}}, .cached_tokens = 60});
    EXPECT_EQ(counts(), std::pair(100, 60));
  }
  EXPECT_EQ(meter.totals().first_token_seconds.sample_sum, 3);
  EXPECT_EQ(meter.totals().token_gap_seconds.sample_count, 1U);

  const RequestId left = submit_choices(1, 100, 8).front();
  prefill(1s, left, 30);
  meter.cancel(left);
  prefill(1s, left, 40);
  EXPECT_EQ(counts(), std::pair(130, 60));
}

TEST_F(RequestMeterTest, ACompletionShowsItsPhaseAndTheTimeLeft) {
  using enum OpenCompletion::Phase;
  const std::vector<RequestId> ids = submit_choices(2, 100, 10);
  EXPECT_EQ(first_listed().phase, waiting);
  this->prefill(7s, ids[0], 0);
  EXPECT_EQ(first_listed().phase, prefill);
  EXPECT_EQ(first_listed().seconds_left, std::nullopt);
  this->prefill(2s, ids[0], 50);
  EXPECT_EQ(first_listed().done, 0.25);
  EXPECT_EQ(first_listed().seconds_left, 6);
  EXPECT_EQ(first_listed().seconds, 9);

  after(1s, ids[0], 5);
  this->prefill(1s, ids[1], 0);
  after(1s, ids[0], 1, FinishReason::stop);
  const OpenCompletion half = first_listed();
  EXPECT_EQ(half.phase, decode);
  EXPECT_EQ(half.ended_choices, 1);
  EXPECT_EQ(half.generated_tokens, 6);
  EXPECT_EQ(half.done, 0.5);
  EXPECT_EQ(half.seconds_left, 4);
  meter.cancel(ids[1]);
  EXPECT_EQ(meter.open_completions().count, 0);
}

TEST_F(RequestMeterTest, TheListIsBoundedAndBeginsWithPrefills) {
  for (int i = 0; i < 100; ++i) submit();
  after(1s, 50, 1);
  prefill(1s, 70, 0);
  const OpenCompletions open = meter.open_completions();
  EXPECT_EQ(open.count, 100);
  ASSERT_EQ(open.listed.size(), OpenCompletions::kMaxListed);
  EXPECT_EQ(open.listed[0].number, 71);
  EXPECT_EQ(open.listed[1].number, 51);
  EXPECT_EQ(open.listed[2].number, 1);
}

TEST(Countdown, FollowsTheRecentSpeed) {
  Countdown countdown;
  const Clock::time_point start;
  countdown.record(0, start);
  for (int i = 0; i <= 3; ++i) countdown.record(0.5 + i / 16.0, start + 1s + i * 20s);
  EXPECT_EQ(countdown.seconds_left(start + 61s), 100);
  EXPECT_GT(countdown.seconds_left(start + 71s), 100);
}

TEST(LogEntry, GivesTimesSinceTheArrival) {
  LogEntry entry{.number = 7, .route = "/v1/completions"};
  EXPECT_EQ(entry.line(400, entry.arrived + 2ms), "request=7 route=/v1/completions status=400 total_s=0.002");
  entry.generation = {2, 30, 4, 50, entry.arrived + 1s, entry.arrived + 2500ms};
  EXPECT_EQ(entry.line(200, entry.arrived + 60s),
            "request=7 route=/v1/completions status=200 choices=2 prompt_tokens=30 cached_tokens=4 "
            "completion_tokens=50 queue_s=1.000 first_token_s=2.500 total_s=60.000");
}

TEST(MetricsText, GivesEachFigureItsOwnSeries) {
  const auto attention = [](int index, int replica) {
    return RankStatus{.role = "attention", .index = index, .state = "ready", .replica = replica};
  };
  Snapshot snapshot{.model_name = "m", .ranks = {attention(0, 0), attention(1, 0), attention(2, 1)}};
  snapshot.ranks[2].activity = {
      .running_requests = 3, .waiting_requests = 4, .cache_use = 0.5, .preemptions = 6};
  snapshot.ranks.push_back(
      {.role = "ffn",
       .host = "\"a\\\n\xFF",
       .state = "silent",
       .restarts = 2,
       .activity = {
           .busy_seconds = 1.5, .waiting_seconds = 2.5, .sent_bytes = 123456789012, .received_bytes = 8}});
  snapshot.stats = {.ffn_failovers = 9,
                    .replayed_requests = 10,
                    .lost_ranks = 11,
                    .unplaced_requests = 12,
                    .expert_load = {{}, {13, 14}}};

  const std::string text = metrics_text(snapshot, /*is_authorized=*/true);
  for (const std::string line : {
           R"(num_requests_running{model_name="m",replica="1"} 3)",
           R"(num_requests_waiting{model_name="m",replica="1"} 4)",
           R"(kv_cache_usage_perc{model_name="m",replica="1"} 0.5)",
           R"(num_preemptions_total{model_name="m",replica="1"} 6)",
           R"(rank_info{model_name="m",role="ffn",rank="0",host="\"a\\\n�",isa=""} 1)",
           R"(rank_state{model_name="m",role="ffn",rank="0",state="silent"} 1)",
           R"(rank_state{model_name="m",role="ffn",rank="0",state="ready"} 0)",
           R"(rank_restarts_total{model_name="m",role="ffn",rank="0"} 2)",
           R"(rank_busy_seconds_total{model_name="m",role="ffn",rank="0"} 1.5)",
           R"(rank_waiting_seconds_total{model_name="m",role="ffn",rank="0"} 2.5)",
           R"(exchange_sent_bytes_total{model_name="m",role="ffn",rank="0"} 123456789012)",
           R"(exchange_received_bytes_total{model_name="m",role="ffn",rank="0"} 8)",
           R"(ffn_failovers_total{model_name="m"} 9)",
           R"(replayed_requests_total{model_name="m"} 10)",
           R"(lost_ranks_total{model_name="m"} 11)",
           R"(num_requests_unplaced{model_name="m"} 12)",
           R"(expert_routes_total{model_name="m",layer="1",expert="1"} 14)",
       }) {
    EXPECT_NE(text.find("\ncleave_" + line + "\n"), std::string::npos) << line;
  }
  const std::string of_two_ranks = R"(cleave_queued_tokens{model_name="m",replica="0"})";
  EXPECT_EQ(text.find(of_two_ranks), text.rfind(of_two_ranks));
}

}  // namespace
}  // namespace cleave::monitor
