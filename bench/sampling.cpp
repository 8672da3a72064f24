// The time to choose one token, on one thread, beside the time to copy its row of logits. With the folder of
// a tokenizer and the size of its vocabulary, also the time of a grammar's masks.

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <numeric>
#include <random>

#include <nlohmann/json.hpp>

#include "base/timing.hpp"
#include "sampling/sampler.hpp"
#include "text/grammar/builder.hpp"
#include "text/grammar/matcher.hpp"

namespace cleave {
namespace {

constexpr int kVocabulary = 130'000;
constexpr int kSampleRows = 8;
constexpr int kRounds = 15;

using Rows = std::vector<std::vector<float>>;

/// Peaked rows have a few dozen tokens far above the rest, as a trained model's do.
Rows random_rows(bool is_peaked) {
  std::mt19937 random(is_peaked ? 1 : 2);
  std::normal_distribution<float> normal(0, is_peaked ? 2.5F : 1);
  Rows rows(kSampleRows, std::vector<float>(kVocabulary));
  for (std::vector<float>& row : rows) {
    for (float& logit : row) logit = normal(random);
    for (int place = 0; is_peaked && place < 40; ++place) row[random() % kVocabulary] = 22 - 0.4F * place;
  }
  return rows;
}

/// In the processor's time, which other programs disturb less.
template <typename Use>
double microseconds_per_row(const Rows& rows, const Use& use) {
  constexpr int kPasses = 4;  // the cost of top-p depends on the draw
  std::vector<double> rounds(kRounds);
  for (double& microseconds : rounds) {
    const std::clock_t start = std::clock();
    for (int pass = 0; pass < kPasses; ++pass) std::ranges::for_each(rows, use);
    microseconds = 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  return median(rounds) / (kPasses * kSampleRows);
}

void time_sampling() {
  const std::array<Rows, 2> kinds{random_rows(false), random_rows(true)};
  std::vector<float> copy(kVocabulary);
  fmt::print("{:<24}{:>10}{:>8}{:>12}{:>8}\n", "", "flat, µs", "÷ copy", "peaked, µs", "÷ copy");
  const auto report = [&](std::string_view name, const auto& use) {
    std::array<double, 2> times{};
    std::array<double, 2> ratios{};
    for (int kind = 0; kind < 2; ++kind) {
      times[kind] = microseconds_per_row(kinds[kind], use);
      ratios[kind] =
          times[kind] / microseconds_per_row(kinds[kind], [&](const std::vector<float>& row) { copy = row; });
    }
    fmt::print("{:<24}{:>10.1f}{:>8.1f}{:>12.1f}{:>8.1f}\n", name, times[0], ratios[0], times[1], ratios[1]);
  };

  std::vector<TokenId> tokens(1000);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<TokenId>(i * i % kVocabulary);
  const std::vector<std::pair<const char*, SamplingOptions>> cases = {
      {"greedy", {.temperature = 0}},
      {"temperature 1", {}},
      {"min-p 0.05", {.min_p = 0.05F}},
      {"top-k 50", {.top_k = 50}},
      {"top-k 1000", {.top_k = 1000}},
      {"top-p 0.95", {.top_p = 0.95F}},
      {"top-p 0.5", {.top_p = 0.5F}},
      {"top-p 0.1", {.top_p = 0.1F}},
      {"top-k 20, top-p 0.8", {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F}},
      {"penalties, 1000 tokens", {.repetition_penalty = 1.1F, .frequency_penalty = 0.5F}},
  };
  for (const auto& [name, options] : cases) {
    GenerationRequest request{.sampling = options};
    report(name, [&](const std::vector<float>& row) {
      ++request.sampling.seed;
      sampling::sample(row, request, tokens);
    });
  }
  report("score, top 20", [](const std::vector<float>& row) { sampling::score(row, 0, 20); });
}

struct Example {
  const char* name;
  const char* schema;
  const char* reply;
};

constexpr std::array<Example, 4> kExamples{{
    {"any object", R"({"type": "object"})",
     R"({"city": "São Paulo", "tags": ["large", "busy"], "area": {"km2": 1521.1}, "note": "It rains a lot."})"},
    {"a record",
     R"({"type": "object", "required": ["name", "born", "age", "role"], "properties": {"name": {"type": "string"},
         "born": {"type": "string", "format": "date"}, "age": {"type": "integer", "minimum": 0, "maximum": 150},
         "role": {"enum": ["reader", "writer", "owner"]}}})",
     R"({"name": "A reader of long books", "born": "1984-02-29", "age": 42, "role": "writer"})"},
    {"maxLength", R"({"type": "string", "maxLength": 1000})",
     R"("The sky is blue because the air scatters short waves of light more than long ones.")"},
    {"a counted pattern", R"({"type": "string", "pattern": "^[A-Za-z ,.]{1,200}$"})",
     R"("The sky is blue because the air scatters short waves of light more than long ones.")"},
}};

/// Keeps in `least` the shortest of the times that `run()` has taken.
template <typename Run>
void time_once_more(double& least, const Run& run) {
  const Clock::time_point start = Clock::now();
  run();
  least = std::min(least, microseconds_since(start));
}

double mean(const std::vector<double>& times) {
  return std::reduce(times.begin(), times.end()) / std::ssize(times);
}

void time_masks(const tokenizer::Tokenizer& tokenizer, int vocab_size) {
  grammar::GrammarCache grammars(grammar::ordinary_token_bytes(tokenizer, vocab_size));
  const std::vector<float> logits(vocab_size);
  fmt::print("\n{:<20}{:>12}{:>12}{:>12}{:>12}\n", "µs", "compile", "mean mask", "worst mask", "greedy draw");
  for (const Example& example : kExamples) {
    const OrderedJson schema = OrderedJson::parse(example.schema);
    const std::vector<TokenId> ids = tokenizer.encode(example.reply, /*add_special_tokens=*/false);
    double compiling = INFINITY;
    std::vector<double> masks(ids.size(), INFINITY);
    std::vector<double> draws = masks;
    for (int round = 0; round < kRounds; ++round) {
      std::string encoded;
      time_once_more(compiling, [&] {
        grammar::Builder builder(tokenizer);
        encoded = builder.encode(builder.json_value(schema, example.name));
      });
      grammar::Matcher matcher(grammars, encoded, {});  // with nothing cached
      for (std::size_t i = 0; i < ids.size(); ++i) {
        time_once_more(masks[i], [&] { matcher.allowed(); });
        time_once_more(draws[i], [&] {
          sampling::sample(logits, {.sampling = {.temperature = 0}}, {}, matcher.allowed());
        });
        matcher.advance(ids[i]);
      }
    }
    fmt::print("{:<20}{:>12.0f}{:>12.0f}{:>12.0f}{:>12.0f}\n", example.name, compiling, mean(masks),
               std::ranges::max(masks), mean(draws));
  }
}

}  // namespace
}  // namespace cleave

int main(int argc, char** argv) try {
  if (argc != 1 && argc != 3) throw cleave::Error("usage: sampling_bench [TOKENIZER_FOLDER VOCAB_SIZE]");
  cleave::time_sampling();
  if (argc == 3) cleave::time_masks(cleave::tokenizer::Tokenizer::load(argv[1]), std::stoi(argv[2]));
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  return 1;
}
