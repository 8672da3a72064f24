#include "bench/replay/request_writer.hpp"

#include <array>
#include <cmath>
#include <string_view>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/json.hpp"

namespace cleave::replay {
namespace {

// After a space, each is one token in the usual vocabularies.
constexpr std::array<std::string_view, 64> kWords = {
    "time",   "year",  "people", "way",   "day",   "man",   "thing", "world", "life",  "hand",   "part",
    "child",  "eye",   "place",  "work",  "week",  "case",  "point", "home",  "water", "room",   "area",
    "money",  "story", "fact",   "month", "book",  "job",   "word",  "side",  "kind",  "head",   "house",
    "friend", "power", "hour",   "game",  "line",  "end",   "law",   "car",   "city",  "name",   "team",
    "idea",   "body",  "back",   "face",  "level", "door",  "art",   "war",   "party", "result", "change",
    "reason", "air",   "force",  "food",  "music", "light", "field", "road",  "tree"};

}  // namespace

void check_extra_body(const std::string& text) {
  const Json extra = parse_json(text, "it");
  if (!extra.is_object()) throw Error("it must be a JSON object");
  for (const char* name : {"prompt", "max_tokens", "stream"}) {
    if (extra.contains(name)) throw Error("'{}' is the benchmark's to set", name);
  }
}

RequestWriter::RequestWriter(const RequestOptions& options, const WorkloadOptions& workload)
    : options_(options), block_tokens_(workload.block_tokens()), seed_(random_bits(workload.seed, 0)) {
  OrderedJson fields = {{"model", options.model}, {"stream", true}, {"temperature", 0}, {"ignore_eos", true}};
  fields["stream_options"]["include_usage"] = true;
  fields.merge_patch(parse_json<OrderedJson>(options.extra_body, "--extra-body"));
  shared_fields_ = dump_json(fields).substr(1);
}

std::string RequestWriter::body(const Arrival& arrival, std::uint64_t index) const {
  const std::uint64_t own_key = random_bits(~seed_, index);
  std::vector<std::uint64_t> randoms(arrival.input_tokens);
  for (std::size_t position = 0; position < randoms.size(); ++position) {
    // If scaling makes a token span several blocks, prompts share it only if they share the last of those.
    const auto block =
        static_cast<std::size_t>(std::ceil(static_cast<double>(position + 1) / block_tokens_)) - 1;
    const std::uint64_t key =
        block < arrival.blocks.size() ? random_bits(seed_, arrival.blocks[block]) : own_key;
    randoms[position] = random_bits(key, position);
  }
  return make_body(randoms, arrival.output_tokens);
}

std::string RequestWriter::warm_up_body() const {
  return make_body({id_count() - 1, 0, 1, 2, 3, 4, 5, 6}, 2);
}

std::string RequestWriter::make_body(const std::vector<std::uint64_t>& randoms, int output_tokens) const {
  fmt::memory_buffer prompt;
  for (const std::uint64_t random : randoms) {
    if (options_.as_text) {
      prompt.push_back(' ');
      prompt.append(kWords[random % kWords.size()]);
    } else {
      const fmt::format_int id(options_.token_ids.first + random % id_count());
      prompt.push_back(',');
      prompt.append(id.data(), id.data() + id.size());
    }
  }
  const std::string_view list(prompt.data() + 1, prompt.size() - 1);
  const auto [opening, closing] = options_.as_text ? std::pair('"', '"') : std::pair('[', ']');
  return fmt::format(R"({{"prompt":{}{}{},"max_tokens":{},{})", opening, list, closing, output_tokens,
                     shared_fields_);
}

}  // namespace cleave::replay
