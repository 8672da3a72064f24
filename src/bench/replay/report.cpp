#include "bench/replay/report.hpp"

#include <string_view>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/json.hpp"

namespace cleave::replay {
namespace {

constexpr int kReportVersion = 1;
constexpr char kPage[] =
#include <report.html.inc>
    ;

template <typename T>
OrderedJson or_null(const std::optional<T>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

OrderedJson describe(const std::optional<Distribution>& distribution) {
  if (!distribution) return nullptr;
  return {{"mean", distribution->mean}, {"p50", distribution->p50}, {"p90", distribution->p90},
          {"p95", distribution->p95},   {"p99", distribution->p99}, {"max", distribution->max}};
}

OrderedJson describe(const Result& result) {
  OrderedJson record = {{"outcome", "unfinished"},
                        {"due_seconds", result.due},
                        {"sent_seconds", result.sent},
                        {"input_tokens", result.input_tokens}};
  if (result.outcome == Outcome::failed) {
    record.update({{"outcome", "failed"}, {"cause", result.cause}, {"detail", result.detail}});
  } else if (result.outcome == Outcome::completed) {
    record.update({{"outcome", "completed"},
                   {"output_tokens", result.output_tokens},
                   {"cached_tokens", result.cached_tokens},
                   {"ttft_seconds", ttft_of(result)},
                   {"tpot_seconds", or_null(tpot_of(result))}});
  }
  if (result.outcome != Outcome::open) record["latency_seconds"] = result.ended - result.sent;
  return record;
}

OrderedJson describe_settings(const Report& report) {
  const WorkloadOptions& workload = report.workload;
  const RequestOptions& requests = report.requests;
  return {{"url", report.url},
          {"model", requests.model},
          {"trace", workload.trace.empty() ? OrderedJson() : OrderedJson(workload.trace)},
          {"length_scale", workload.length_scale},
          {"input_len", or_null(workload.input_tokens)},
          {"output_len", or_null(workload.output_tokens)},
          {"token_ids",
           requests.as_text ? OrderedJson() : OrderedJson{requests.token_ids.first, requests.token_ids.last}},
          {"extra_body", parse_json<OrderedJson>(requests.extra_body, "--extra-body")},
          {"seed", workload.seed},
          {"slo_ttft_seconds", report.slo.ttft_seconds},
          {"slo_tpot_seconds", or_null(report.slo.tpot_seconds)}};
}

/// The offered load, with each request counted as its `weight`. Empty if all were sent at once.
std::optional<double> offered_per_second(const Report& report, double (*weight)(const Arrival&)) {
  const double span = report.arrivals.back().seconds;
  if (span <= 0) return std::nullopt;
  double total = 0;
  for (const Arrival& arrival : report.arrivals) total += weight(arrival);
  return total / span;
}

double one(const Arrival& /*arrival*/) { return 1; }
double input_tokens_of(const Arrival& arrival) { return arrival.input_tokens; }

std::string distribution_row(const char* name, const std::optional<Distribution>& distribution) {
  if (!distribution) return "";
  std::string row = fmt::format("{:<12}", name);
  for (const double seconds : {distribution->mean, distribution->p50, distribution->p90, distribution->p95,
                               distribution->p99, distribution->max}) {
    row += fmt::format("{:>11.1f}", 1000 * seconds);
  }
  return row + "\n";
}

}  // namespace

std::string report_text(const Report& report) {
  const Summary& summary = report.summary;
  std::string text =
      fmt::format("Requests    {} completed and {} failed in {:.2f} s, {:.2f} a second\n", summary.completed,
                  summary.failed, summary.seconds, summary.per_second(summary.completed));
  for (const auto& [cause, failures] : summary.failures) {
    text += fmt::format("            {} × {}{}{}\n", failures.count, cause,
                        failures.first_detail.empty() ? "" : ": ", failures.first_detail);
  }
  if (report.unfinished() > 0)
    text += fmt::format("            {} unfinished at the interrupt\n", report.unfinished());

  text += fmt::format("Input       {:.1f} effective tokens/s", summary.per_second(summary.input_tokens));
  if (const auto offered = offered_per_second(report, input_tokens_of))
    text += fmt::format(", {:.1f} offered", *offered);
  if (const auto peak = summary.peak_input_tokens_per_second)
    text += fmt::format(", {:.1f} at the peak", *peak);
  text += fmt::format("; {} tokens, {} of them cached\n", summary.input_tokens, summary.cached_tokens);
  text += fmt::format("Output      {:.1f} tokens/s; {} tokens\n", summary.per_second(summary.output_tokens),
                      summary.output_tokens);
  if (summary.completed > 0) {
    const std::optional<double> tpot = report.slo.tpot_seconds;
    text += fmt::format("SLO         {:.1f} % of the completed had a TTFT within {:g} s{}\n",
                        100.0 * summary.within_slo / summary.completed, report.slo.ttft_seconds,
                        tpot ? fmt::format(" and a TPOT within {:g} s", *tpot) : "");
  }
  text += fmt::format("\n{:<12}{:>11}{:>11}{:>11}{:>11}{:>11}{:>11}\n", "ms", "mean", "p50", "p90", "p95",
                      "p99", "max");
  return text + distribution_row("TTFT", summary.ttft) + distribution_row("TPOT", summary.tpot) +
         distribution_row("ITL", summary.itl) + distribution_row("End to end", summary.latency) +
         distribution_row("Send lag", summary.send_lag);
}

std::string report_json(const Report& report) {
  const Summary& summary = report.summary;
  OrderedJson document = {
      {"version", kReportVersion},
      {"settings", describe_settings(report)},
      {"completed", summary.completed},
      {"failed", summary.failed},
      {"unfinished", report.unfinished()},
      {"failures", OrderedJson::array()},
      {"ran_late", summary.ran_late()},
      {"duration_seconds", summary.seconds},
      {"input_tokens", summary.input_tokens},
      {"output_tokens", summary.output_tokens},
      {"cached_tokens", summary.cached_tokens},
      {"offered_requests_per_second", or_null(offered_per_second(report, one))},
      {"offered_input_tokens_per_second", or_null(offered_per_second(report, input_tokens_of))},
      {"requests_per_second", summary.per_second(summary.completed)},
      {"input_tokens_per_second", summary.per_second(summary.input_tokens)},
      {"peak_input_tokens_per_second", or_null(summary.peak_input_tokens_per_second)},
      {"output_tokens_per_second", summary.per_second(summary.output_tokens)},
      {"slo_share",
       summary.completed > 0 ? OrderedJson(1.0 * summary.within_slo / summary.completed) : OrderedJson()},
      {"ttft_seconds", describe(summary.ttft)},
      {"tpot_seconds", describe(summary.tpot)},
      {"itl_seconds", describe(summary.itl)},
      {"latency_seconds", describe(summary.latency)},
      {"send_lag_seconds", describe(summary.send_lag)},
      {"requests", OrderedJson::array()}};
  for (const auto& [cause, failures] : summary.failures) {
    document["failures"].push_back(
        {{"cause", cause}, {"count", failures.count}, {"detail", failures.first_detail}});
  }
  for (const Result& result : report.results) document["requests"].push_back(describe(result));
  return dump_json(document) + "\n";
}

std::string report_html(const std::string& json) {
  constexpr std::string_view kPlace = "REPORT_JSON";
  std::string escaped;  // so that no string in it can close the <script> element
  for (const char c : json) {
    if (c == '<') {
      escaped += "\\u003c";
    } else {
      escaped += c;
    }
  }
  std::string page = kPage;
  return page.replace(page.find(kPlace), kPlace.size(), escaped);
}

}  // namespace cleave::replay
