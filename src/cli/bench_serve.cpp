#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <utility>

#include <sys/resource.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/interrupts.hpp"

namespace cleave::cli {
namespace {

namespace fs = std::filesystem;

/// Checks before the run that its reports can be saved, without touching a file that exists.
void check_outputs(const Arguments& arguments) {
  for (const std::string& file : {arguments.json_file, arguments.html_file}) {
    if (file.empty()) continue;
    std::error_code absent;
    if (fs::is_directory(file, absent)) throw Error("{} is a folder; name a file in it", file);
    if (fs::equivalent(file, arguments.serve_bench.workload.trace, absent))
      throw Error("{} is the trace; name another file", file);
    const fs::path needed = fs::exists(file, absent) ? fs::path(file) : fs::absolute(file).parent_path() / "";
    if (::access(needed.c_str(), W_OK) != 0) throw Error("cannot write {}: {}", file, errno_text());
  }
  const auto normal_path = [](const std::string& file) { return fs::absolute(file).lexically_normal(); };
  if (!arguments.json_file.empty() && !arguments.html_file.empty() &&
      normal_path(arguments.json_file) == normal_path(arguments.html_file)) {
    throw Error("--save-json and --save-html both name {}", arguments.json_file);
  }
}

/// Tries both files before it throws for one.
void save_reports(const Arguments& arguments, const std::string& json) {
  std::string failure;
  const auto save = [&](const std::string& file, const std::string& text) {
    std::ofstream out(file, std::ios::binary);
    out << text;
    out.close();
    if (out) return log::info("wrote {}", file);
    failure = fmt::format("cannot write {}: {}", file, errno_text());
  };
  if (!arguments.json_file.empty()) save(arguments.json_file, json);
  if (!arguments.html_file.empty()) save(arguments.html_file, replay::report_html(json));
  if (!failure.empty()) throw Error("{}", failure);
}

/// The usual soft limit of 1,024 descriptors would cap the open requests, and look like the server's limit.
void raise_descriptor_limit() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

void bench_serve(const Arguments& arguments) {
  std::vector<replay::Arrival> arrivals = replay::plan_arrivals(arguments.serve_bench.workload);
  check_outputs(arguments);
  raise_descriptor_limit();

  const Wakeup stopping;
  std::atomic<int> interrupt = 0;
  const auto stop = [&](int signal, bool /*is_first*/) {
    interrupt = signal;
    stopping.signal();
  };
  const InterruptWatcher interrupts(stop, /*takes_hangup=*/true);
  // Ctrl-C also ends the reader of a pipe on standard output, and the files must still be saved.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));

  const replay::Report report =
      replay::run(arguments.serve_bench, std::move(arrivals), stopping.descriptor());
  if (report.summary.ran_late()) {
    log::warning(
        "the client ran late, so this run is not valid; lower the rate, or give the client "
        "a core of its own");
  }

  // Printed before the files are saved, so that a full disk does not lose the figures.
  const std::string json = replay::report_json(report);
  static_cast<void>(std::fputs((arguments.as_json ? json : replay::report_text(report)).c_str(), stdout));
  static_cast<void>(std::fflush(stdout));
  save_reports(arguments, json);
  if (interrupt != 0) die_of(interrupt);
  if (report.summary.completed == 0) throw Error("no request completed");
}

}  // namespace cleave::cli
