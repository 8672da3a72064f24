#include "cli/bench_serve.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <utility>

#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "bench/replay/greeting.hpp"
#include "bench/replay/open_loop.hpp"
#include "bench/replay/report.hpp"
#include "cli/interrupts.hpp"

namespace cleave::cli {
namespace {

namespace fs = std::filesystem;

/// Reads "A<separator>B", or a lone "A" if there is a `usual_second`.
template <typename Number>
std::optional<std::pair<Number, Number>> parse_pair(std::string_view text, char separator,
                                                    std::optional<Number> usual_second = {}) {
  const std::size_t cut = text.find(separator);
  const auto first = parse_number<Number>(text.substr(0, cut));
  const auto second =
      cut == std::string_view::npos ? usual_second : parse_number<Number>(text.substr(cut + 1));
  if (!first || !second) return std::nullopt;
  return std::pair(*first, *second);
}

/// Before the run, so that its figures are not lost. A file that is there stays as it is until then.
void check_outputs(const ServeBenchOptions& options) {
  for (const std::string& file : {options.json_file, options.html_file}) {
    if (file.empty()) continue;
    std::error_code absent;
    if (fs::is_directory(file, absent)) throw Error("{} is a folder; name a file in it", file);
    if (fs::equivalent(file, options.workload.trace, absent))
      throw Error("{} is the trace; name another file", file);
    const fs::path needed = fs::exists(file, absent) ? fs::path(file) : fs::absolute(file).parent_path() / "";
    if (::access(needed.c_str(), W_OK) != 0) throw Error("cannot write {}: {}", file, errno_text());
  }
  const auto place_of = [](const std::string& file) { return fs::absolute(file).lexically_normal(); };
  if (!options.json_file.empty() && !options.html_file.empty() &&
      place_of(options.json_file) == place_of(options.html_file)) {
    throw Error("--save-json and --save-html both name {}", options.json_file);
  }
}

/// Tries both files before it complains of one.
void save_reports(const ServeBenchOptions& options, const std::string& json) {
  std::string complaint;
  const auto save = [&](const std::string& file, const std::string& text) {
    std::ofstream out(file, std::ios::binary);
    out << text;
    out.close();
    if (out) return log::info("wrote {}", file);
    complaint = fmt::format("cannot write {}: {}", file, errno_text());
  };
  if (!options.json_file.empty()) save(options.json_file, json);
  if (!options.html_file.empty()) save(options.html_file, replay::report_html(json));
  if (!complaint.empty()) throw Error("{}", complaint);
}

replay::Report measure(const ServeBenchOptions& options, std::vector<replay::Arrival> arrivals,
                       const Wakeup& stopping) {
  const replay::BaseUrl& url = options.target.url;
  replay::Report report{url.shown, options.workload, options.requests, options.slo, std::move(arrivals)};
  replay::RequestOptions& requests = report.requests;
  replay::HttpPool pool(options.target, stopping.descriptor());
  if (requests.model.empty()) requests.model = replay::find_model(pool, url);
  requests.token_ids = replay::warm_up(pool, url, requests, options.token_ids, options.warm_ups);

  log::info("sending {} requests over {:.1f} s to {}", report.arrivals.size(), report.arrivals.back().seconds,
            url.shown);
  report.results =
      replay::run_open_loop(pool, report.arrivals, replay::RequestWriter(requests, options.workload));
  report.summary = replay::summarize(report.results, options.slo);
  return report;
}

}  // namespace

double parse_length_scale(const std::string& text) {
  const auto fraction = parse_pair<double>(text, '/', 1);
  const double scale = fraction ? fraction->first / fraction->second : 0;
  if (scale >= 1e-6 && scale <= 1e6) return scale;
  throw Error("'{}' is not a scale such as 0.25 or 1/64", text);
}

replay::TokenRange parse_token_range(const std::string& text) {
  const auto range = parse_pair<TokenId>(text, '-');
  if (range && range->first <= range->second) return {range->first, range->second};
  throw Error("'{}' is not a range such as 1000-3999", text);
}

void bench_serve(const ServeBenchOptions& options, bool as_json) {
  std::vector<replay::Arrival> arrivals = replay::plan_arrivals(options.workload);
  check_outputs(options);

  const Wakeup stopping;
  std::atomic<int> interrupt = 0;
  const auto stop = [&](int signal, bool /*is_first*/) {
    interrupt = signal;
    stopping.signal();
  };
  const InterruptWatcher interrupts(stop, /*takes_hangup=*/true);
  // Ctrl-C also ends the reader of a pipe, which must not cost the figures.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));

  const replay::Report report = measure(options, std::move(arrivals), stopping);
  if (report.summary.ran_late()) {
    log::warning(
        "the client ran late, so this run is not valid; lower the rate, or give the client a core of its "
        "own");
  }

  // Before the files, so that a full disk does not cost them either.
  const std::string json = replay::report_json(report);
  static_cast<void>(std::fputs((as_json ? json : replay::report_text(report)).c_str(), stdout));
  static_cast<void>(std::fflush(stdout));
  save_reports(options, json);
  if (interrupt != 0) die_of(interrupt);
  if (report.summary.completed == 0) throw Error("no request completed");
}

}  // namespace cleave::cli
