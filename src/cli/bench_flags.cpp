#include <cmath>
#include <optional>
#include <string_view>

#include <fmt/format.h>

#include "base/strings.hpp"
#include "cli/flag_groups.hpp"

namespace cleave::cli {
namespace {

/// Reads "A<separator>B", or a lone "A" if there is a `default_second`.
template <typename Number>
std::optional<std::pair<Number, Number>> parse_pair(std::string_view text, char separator,
                                                    std::optional<Number> default_second = {}) {
  const std::size_t cut = text.find(separator);
  const auto first = parse_number<Number>(text.substr(0, cut));
  const auto second =
      cut == std::string_view::npos ? default_second : parse_number<Number>(text.substr(cut + 1));
  if (!first || !second) return std::nullopt;
  return std::pair(*first, *second);
}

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

void add_load_flags(CLI::App& app, replay::WorkloadOptions& workload) {
  app.option_defaults()->group("Load");
  add_parsed(app, "TRACE,--trace,--dataset-path", "FILE", "A trace to replay, in Mooncake's format.",
             [&](const std::string& path) {
               if (path.empty()) throw Error("the path is empty");
               workload.trace = path;
             })
      ->default_str("Poisson arrivals");
  add_number(app, "--num-prompts", workload.count, 1, 10'000'000,
             "Requests to send, from the start of the trace.")
      ->default_str("the whole trace, or 100");
  add_number(app, "--request-rate", workload.requests_per_second, 1e-6, HUGE_VAL,
             "The mean number of requests a second. `inf` sends all at once.")
      ->default_str("the trace's, or 1");
  add_number(app, "--speed", workload.speed, 1e-6, 1e9, "Divides every arrival time.");
  add_parsed(app, "--length-scale", "X", "Multiplies all lengths, for example by `0.25` or `1/64`.",
             [&](const std::string& text) { workload.length_scale = parse_length_scale(text); })
      ->default_str("1");
  add_number(app, "--input-len,--random-input-len", workload.input_tokens, 1, kMaxTokens,
             "Tokens in every prompt.")
      ->default_str("the trace's, or 512");
  add_number(app, "--output-len,--random-output-len", workload.output_tokens, 1, kMaxTokens,
             "Tokens in every reply.")
      ->default_str("the trace's, or 128");
  add_number(app, "--trace-block-size", workload.trace_block_tokens, 1, kMaxTokens,
             "Tokens that each of the trace's `hash_ids` stands for.");
  app.add_option("--seed", workload.seed, "Seeds the arrivals and the prompts.")->capture_default_str();
}

void add_request_flags(CLI::App& app, replay::RunOptions& run) {
  app.option_defaults()->group("Requests");
  add_parsed(app, "--base-url", "URL", "Any OpenAI-compatible server, with or without `/v1`.",
             [&](const std::string& text) { run.target.url = replay::BaseUrl(text); })
      ->default_str("`http://127.0.0.1:8000`");
  app.add_option("--api-key", run.target.api_key, "The bearer token to send.")
      ->envname("OPENAI_API_KEY")
      ->default_str("`$OPENAI_API_KEY`");
  app.add_option("--model", run.requests.model, "The model to ask for.")
      ->default_str("the first that the server lists");
  add_parsed(app, "--extra-body", "JSON", "An object to merge into every request.",
             [&](const std::string& text) {
               replay::check_extra_body(text);
               run.requests.extra_body = text;
             });
  add_choice(app, "--prompts", run.requests.as_text, {{"ids", false}, {"text", true}},
             "Sends random token ids, or a common English word for each token.");
  add_parsed(app, "--token-ids", "FIRST-LAST", "The range of ids that prompts are sampled from.",
             [&](const std::string& text) { run.token_ids = parse_token_range(text); })
      ->default_str("1300-3999");
  add_number(app, "--num-warmups", run.warm_ups, 0, 1000, "Short requests to send before the clock starts.");
  add_number(app, "--timeout", run.target.timeout_seconds, 0.001, 1e6,
             "Seconds that a whole request may take.");
}

}  // namespace

void add_bench_model_flags(CLI::App& app, Arguments& arguments) {
  const auto add_list = [&](const char* name, std::vector<int>& list, const char* help) {
    add_number(app, name, list, 0, kMaxTokens, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->type_name("INT,...")
        ->default_str(fmt::to_string(fmt::join(list, ",")));
  };
  bench::ModelBenchOptions& options = arguments.model_bench;
  add_cluster_flags(app, arguments);
  require_model(app);
  add_list("--prefill", options.prompt_lengths, "Prompt lengths to time, or 0 for none.");
  add_list("--decode", options.batch_sizes, "Numbers of sequences to decode together, or 0 for none.");
  add_number(app, "--decode-context", options.decode_context, 1, kMaxTokens,
             "Tokens in each sequence's prompt in a decode case.");
  add_number(app, "--decode-steps", options.decode_steps, 1, kMaxTokens,
             "Steps to time in a decode case, after its last prompt is done.");
  add_number(app, "--warm-ups", options.warm_ups, 0, 1000, "Untimed runs of each case.");
  add_number(app, "--repeats", options.repeats, 1, 1000, "Timed runs of each case.");
  add_number(app, "--project-threads", arguments.cluster.settings.projected_threads, 1, kMaxThreads,
             "Cuts the work as for so many threads, and projects their speed-up from the times of the tasks.")
      ->default_str("no projection");
  add_json_flag(app, arguments.as_json);
}

void add_bench_exchange_flags(CLI::App& app, Arguments& arguments) {
  bench::ExchangeBenchOptions& options = arguments.exchange_bench;
  add_number(app, "--ffn-ranks", options.ffn_ranks, 1, 64, "Processes that divide the experts.");
  add_number(app, "--threads", options.threads, 1, kMaxThreads, "Threads in each rank.")
      ->default_str("the physical cores");
  add_number(app, "--rounds", options.rounds, 1, 1'000'000, "Timed round trips at each shape.");
  add_json_flag(app, arguments.as_json);
}

void add_bench_machine_flags(CLI::App& app, Arguments& arguments) {
  using layers::Quantization;
  app.add_option("MODEL", arguments.model,
                 "The model whose shapes and encodings are timed, on random weights.")
      ->default_str("a Qwen3 in int8");
  add_choice(app, "--quantization", arguments.cluster.settings.numerics.quantization,
             {{"int8", Quantization::int8}, {"mxfp4", Quantization::mxfp4}}, "As for `serve`.")
      ->default_str("as stored");
  add_number(app, "--threads", arguments.cluster.attention_threads, 1, kMaxThreads, "Threads to run on.")
      ->default_str("the physical cores");
  add_json_flag(app, arguments.as_json);
}

void add_bench_link_flags(CLI::App& app, Arguments& arguments) {
  bench::LinkBenchOptions& options = arguments.link_bench;
  CLI::Option* listen = app.add_option("--listen", options.own_host,
                                       "Waits at this address of this machine, and logs the other's command.")
                            ->type_name("HOST");
  app.add_option("--connect", options.peer_endpoint, "Where the other machine waits.")
      ->type_name("IP:PORT")
      ->excludes(listen);
  add_json_flag(app, arguments.as_json);
}

void add_bench_serve_flags(CLI::App& app, Arguments& arguments) {
  replay::RunOptions& run = arguments.serve_bench;
  add_load_flags(app, run.workload);
  add_request_flags(app, run);
  app.option_defaults()->group("Report");
  add_number(app, "--slo-ttft", run.slo.ttft_seconds, 0, 1e9,
             "The SLO for the time to the first token, in seconds.");
  add_number(app, "--slo-tpot", run.slo.tpot_seconds, 0, 1e9,
             "The SLO for the time for each later token, in seconds.")
      ->default_str("no limit");
  app.add_option("--save-json", arguments.json_file, "Writes the figures and a record of each request.")
      ->type_name("FILE");
  app.add_option("--save-html", arguments.html_file, "Writes a page with plots, which needs no other file.")
      ->type_name("FILE");
  add_json_flag(app, arguments.as_json);
}

}  // namespace cleave::cli
