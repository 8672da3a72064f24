#include "server/core/sampling_fields.hpp"

#include <algorithm>
#include <random>

namespace cleave::core {

SamplingOptions read_sampling_options(Fields& fields, SamplingOptions options) {
  options.temperature =
      effective_temperature(fields.number("temperature", 0, kMaxTemperature).value_or(options.temperature));
  // vLLM turns top_k off with -1 as well as 0.
  options.top_k = std::max(0, fields.integer("top_k", -1).value_or(options.top_k));
  options.top_p = fields.number("top_p", 0, 1).value_or(options.top_p);
  if (options.top_p == 0) {  // the nucleus always has one token
    options.top_p = 1;
    options.top_k = 1;
  }
  options.min_p = fields.number("min_p", 0, 1).value_or(options.min_p);
  options.repetition_penalty =
      fields.number("repetition_penalty", 0.01F, 100).value_or(options.repetition_penalty);
  options.presence_penalty = fields.number("presence_penalty", -2, 2).value_or(options.presence_penalty);
  options.frequency_penalty = fields.number("frequency_penalty", -2, 2).value_or(options.frequency_penalty);
  return options;
}

float effective_temperature(float temperature) { return temperature < 1e-5F ? 0 : temperature; }

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace cleave::core
