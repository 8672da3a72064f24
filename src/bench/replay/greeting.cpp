#include "bench/replay/greeting.hpp"

#include <array>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "bench/replay/reply_reader.hpp"

namespace cleave::replay {
namespace {

// The first is past the special and byte tokens of the usual vocabularies. The others are for test models.
constexpr std::array<TokenRange, 3> kUsualRanges = {{{1300, 3999}, {300, 499}, {10, 99}}};

void await(HttpPool& pool, HttpCall call) {
  pool.start(std::move(call));
  while (pool.open_calls() > 0) {
    pool.wait(1);
    if (pool.is_interrupted()) throw Error("interrupted before the run began");
  }
}

[[noreturn]] void report(const std::string& url, const Result& result) {
  const char* advice = "";
  if (result.status == 0) advice = "; start the server, or give its address with --base-url";
  if (result.status == 401 || result.status == 403) advice = "; give the key with --api-key";
  if (result.status == 404) advice = "; check --base-url and --model";
  throw Error("{}: {}{}{}{}", url, result.cause, result.detail.empty() ? "" : ": ", result.detail, advice);
}

Result complete(HttpPool& pool, std::string body) {
  Result result;
  ReplyReader reader(result);
  await(pool, {"/completions", std::move(body),
               [&](long status, std::string_view bytes) { reader.read(status, bytes, 0); },
               [&](long status, const std::string& failure) { reader.end(status, failure, 0); }});
  return result;
}

}  // namespace

std::string find_model(HttpPool& pool, const BaseUrl& url) {
  const std::string place = url.shown + "/models";
  std::string body;
  Result result;
  await(pool,
        {"/models", std::nullopt, [&](long, std::string_view bytes) { body += bytes; },
         [&](long status, const std::string& failure) { result = {.status = status, .cause = failure}; }});
  if (result.cause.empty() && result.status != 200) {
    result.cause = fmt::format("HTTP {}", result.status);
    result.detail = error_message(body);
  }
  if (!result.cause.empty()) report(place, result);

  const Json list = parse_json(body, "the answer of " + place);
  const Json::json_pointer first("/data/0/id");
  if (!list.contains(first) || !list[first].is_string())
    throw Error("{} lists no model; name one with --model", place);
  return list[first];
}

TokenRange warm_up(HttpPool& pool, const BaseUrl& url, RequestOptions options,
                   std::optional<TokenRange> chosen, int count) {
  std::size_t rung = 0;
  std::optional<Result> first_refusal;
  options.token_ids = chosen.value_or(kUsualRanges[rung]);
  for (int done = 0; done < count;) {
    const Result result = complete(pool, RequestWriter(options, {}).warm_up_body());
    if (result.fate == Fate::completed) {
      ++done;
    } else if (result.status == 400 && !chosen && !options.as_text && ++rung < kUsualRanges.size()) {
      first_refusal = first_refusal.value_or(result);
      options.token_ids = kUsualRanges[rung];
    } else {
      report(url.shown + "/completions", result);
    }
  }
  if (first_refusal) {
    log::info("using token ids {} to {}, as higher ones were refused: {}", options.token_ids.first,
              options.token_ids.last, first_refusal->detail);
  }
  return options.token_ids;
}

}  // namespace cleave::replay
