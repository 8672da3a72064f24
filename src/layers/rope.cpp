#include "layers/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/elementary.hpp"
#include "layers/weight_loader.hpp"

namespace cleave::layers {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;
constexpr const char* kOriginalKey = "original_max_position_embeddings";

/// Interpolates from `frequency`, at a `ramp` of 0, to `frequency / factor` at 1.
float slowed(float frequency, double factor, double ramp) {
  return static_cast<float>(std::lerp(double{frequency}, frequency / factor, std::clamp(ramp, 0.0, 1.0)));
}

void scale_as_llama3(Rope& rope, const checkpoint::Config& scaling, double original_positions) {
  const double factor = scaling.positive("factor");
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high < low) throw scaling.error("high_freq_factor", "it must be at least low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double rotations = original_positions * frequency / kTwoPi;
    frequency = slowed(frequency, factor, rotations >= high ? 0 : (high - rotations) / (high - low));
  }
}

void scale_as_yarn(Rope& rope, const checkpoint::Config& scaling, double original_positions, double theta) {
  const double factor = scaling.positive("factor", rope.max_positions / original_positions);
  const auto mscale_of = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * math::log(factor) + 1;
  };
  const double mscale = scaling.number("mscale", 0);
  const double mscale_all = scaling.number("mscale_all_dim", 0);
  const double amplitude =
      mscale != 0 && mscale_all != 0 ? mscale_of(mscale) / mscale_of(mscale_all) : mscale_of(1);
  rope.amplitude = static_cast<float>(scaling.positive("attention_factor", amplitude));
  rope.score_scale = static_cast<float>(mscale_of(mscale_all) * mscale_of(mscale_all));

  // YaRN's correction range: the pairs that make so many rotations over the original context.
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto correction_pair = [&](const char* key, double fallback) {
    const double rotations = scaling.number(key, 0) == 0 ? fallback : scaling.positive(key);
    return pairs * math::log(original_positions / (rotations * kTwoPi)) / math::log(theta);
  };
  double first = correction_pair("beta_fast", 32);
  double last = correction_pair("beta_slow", 1);
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  for (int pair = 0; float& frequency : rope.frequencies) {
    frequency = slowed(frequency, factor, (pair++ - first) / span);
  }
  // Published recipes add YaRN to a config and leave its max_position_embeddings as it was.
  rope.max_positions =
      std::max(rope.max_positions, static_cast<int>(std::min(original_positions * factor, 0x1p24)));
}

}  // namespace

Rope Rope::read(const checkpoint::Config& config, int head_dim, double default_theta,
                int default_max_positions, std::optional<double> default_rotary_share) {
  const checkpoint::Config parameters = config.section("rope_parameters");
  const checkpoint::Config old_scaling = config.section("rope_scaling");
  const checkpoint::Config& scaling = old_scaling.unread_keys().empty() ? parameters : old_scaling;
  const double theta = scaling.positive(
      "rope_theta", config.positive("rope_theta", parameters.positive("rope_theta", default_theta)));
  constexpr const char* kShareKey = "partial_rotary_factor";
  int rotary_dim = head_dim;
  if (default_rotary_share) {
    const checkpoint::Config& owner = scaling.has(kShareKey)      ? scaling
                                      : parameters.has(kShareKey) ? parameters
                                                                  : config;
    config.ignore({kShareKey});
    scaling.ignore({"mrope_section", "mrope_interleaved"});  // the axes of an image's positions; text has one
    const double dim = std::floor(head_dim * owner.positive(kShareKey, default_rotary_share));
    if (dim < 2 || dim > head_dim || static_cast<int>(dim) % 2 != 0)
      throw owner.error(kShareKey,
                        fmt::format("an even number of a head's {} values must be rotary", head_dim));
    rotary_dim = static_cast<int>(dim);
  } else {
    config.refuse(kShareKey, "1");
    scaling.refuse(kShareKey, "1");
  }
  Rope rope =
      scaled(scaling, rotary_dim, theta, config.size("max_position_embeddings", default_max_positions),
             config.size(kOriginalKey, 0));
  rope.has_divisors = config.flag("rope_freqs", false);
  return rope;
}

Rope Rope::scaled(const checkpoint::Config& scaling, int head_dim, double theta, int max_positions,
                  int original_positions) {
  Rope rope{.max_positions = max_positions};
  // Rounded where transformers rounds, since an error here grows with the position.
  for (int dim = 0; dim < head_dim; dim += 2) {
    const float exponent = static_cast<float>(dim) / static_cast<float>(head_dim);
    rope.frequencies.push_back(1 / static_cast<float>(math::exp(math::log(theta) * exponent)));
  }

  const int stated_positions = scaling.size(kOriginalKey, max_positions);
  if (original_positions == 0) original_positions = stated_positions;
  const std::string type = scaling.text("rope_type", scaling.text("type", "default"));
  if (type == "linear") {
    for (float& frequency : rope.frequencies) frequency = slowed(frequency, scaling.positive("factor"), 1);
  } else if (type == "llama3") {
    scale_as_llama3(rope, scaling, original_positions);
  } else if (type == "yarn") {
    scale_as_yarn(rope, scaling, original_positions, theta);
  } else if (type != "default") {
    throw scaling.error(scaling.has("rope_type") ? "rope_type" : "type",
                        "Cleave implements only default, linear, llama3 and yarn");
  }

  for (const std::string& key : scaling.unread_keys()) {
    if (key != "finetuned") scaling.refuse(key);  // that one is a remark in early YaRN configs
  }
  return rope;
}

void Rope::load_divisors(const WeightLoader& loader) {
  if (!has_divisors) return;
  const std::vector<float> divisors = loader.tensor("model.rope_freqs", {std::ssize(frequencies)}).read_all();
  for (std::size_t pair = 0; const float divisor : divisors) {
    if (!std::isnormal(divisor) || divisor < 0)
      throw Error("rope_freqs.weight holds {}, but RoPE's divisors must be above zero", divisor);
    frequencies[pair++] /= divisor;
  }
}

void Rope::angles(Device& device, std::span<const int> positions, std::vector<float>& table) const {
  constexpr int kTaskRows = 16;
  const std::size_t pairs = frequencies.size();
  const auto rows = static_cast<int>(positions.size());
  table.resize(positions.size() * 2 * pairs);
  device.for_each("RoPE's angles", ceil_div(rows, kTaskRows), [&](int task) {
    for (int index = task * kTaskRows; index < std::min((task + 1) * kTaskRows, rows); ++index) {
      float* row = &table[2 * pairs * index];
      for (std::size_t pair = 0; pair < pairs; ++pair) {
        const auto [cosine, sine] =
            math::cosine_and_sine(static_cast<float>(positions[index]) * frequencies[pair]);
        row[pair] = static_cast<float>(cosine) * amplitude;
        row[pairs + pair] = static_cast<float>(sine) * amplitude;
      }
    }
  });
}

}  // namespace cleave::layers
