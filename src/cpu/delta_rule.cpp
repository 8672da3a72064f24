#include <array>
#include <cmath>

#include "base/elementary.hpp"
#include "cpu/ops.hpp"

namespace cleave::cpu {
namespace {

/// The tokens whose queries, keys and gates are prepared together. They then pass each tile of the state.
constexpr int kDeltaTokens = 12;

/// NaN unless `logit` is finite.
float softplus_forget_gate(float logit, float rate, float bias) {
  constexpr double kSoftplusIsLinear = 20;
  // What is left after this is no use, and would make the state subnormal, which some processors are slow at.
  constexpr double kForgotten = -40;
  const double x = logit + bias;
  const double exponent = -rate * (x > kSoftplusIsLinear ? x : math::log1p(math::exp(x)));
  return (exponent < kForgotten ? 0 : static_cast<float>(math::exp(exponent))) + logit * 0;
}

/// The recurrence, token by token, so no bit depends on where a batch begins. Threads share the sequences,
/// the heads, and as far as they need to, the columns of a head.
class DeltaRule {
 public:
  DeltaRule(const KernelTable& kernels, const DeltaRuleArgs& args)
      : kernels_(kernels),
        args_(args),
        key_dim_(args.key_dim()),
        value_dim_(args.value_dim()),
        query_gains_(key_dim_, 1 / static_cast<float>(key_dim_)),
        key_gains_(key_dim_, static_cast<float>(1 / std::sqrt(key_dim_))) {}

  void run(Workers& workers) const {
    const int heads = args_.heads();
    const int items = static_cast<int>(args_.sequences.size()) * heads;
    int tokens = 0;
    int longest = 0;
    for (const SequenceSpan& sequence : args_.sequences) {
      tokens += sequence.tokens;
      longest = std::max(longest, sequence.tokens);
    }
    if (tokens == 0) return;
    const int wanted_parts = ceil_div(2 * workers.threads() * longest, tokens * heads);
    const int part_cols = round_up(ceil_div(value_dim_, wanted_parts), kernels_.gated->state_tile_cols);
    const int parts = ceil_div(value_dim_, part_cols);
    const Job job{"delta rule", std::int64_t{items} * parts, 1.0 * longest / tokens / heads / parts};
    workers.run(job, [&](int index, Workspace& workspace) {
      const int first_col = index % parts * part_cols;
      advance(args_.sequences[index / parts / heads], index / parts % heads, first_col,
              std::min(first_col + part_cols, value_dim_), workspace);
    });
  }

 private:
  void advance(const SequenceSpan& sequence, int head, int first_col, int end_col,
               Workspace& workspace) const {
    float* const state = floats(args_.state.block(sequence.state_slot), head);
    if (sequence.first_position == 0)
      std::fill(state + first_col * key_dim_, state + end_col * key_dim_, 0.0F);
    auto* const steps = workspace.reserve<float>(key_dim_ * 3 * kDeltaTokens);
    const std::int64_t head_col = std::int64_t{head} * value_dim_;
    std::array<float, kDeltaTokens> betas{};
    const int end_row = sequence.first_row + sequence.tokens;
    for (int row = sequence.first_row; row < end_row; row += kDeltaTokens) {
      const int tokens = std::min(kDeltaTokens, end_row - row);
      for (int token = 0; token < tokens; ++token) {
        prepare(row + token, head, steps + key_dim_ * 3 * token);
        const float beta = floats(args_.betas, row + token)[head];
        betas[token] = static_cast<float>(math::sigmoid(beta)) + beta * 0;
      }
      kernels_.gated->delta_rule({steps, betas.data(), tokens, static_cast<int>(key_dim_), state, first_col,
                                  end_col, floats(args_.values, row) + head_col, float_stride(args_.values),
                                  floats(args_.out, row) + head_col, float_stride(args_.out)});
    }
  }

  /// Writes one token's rows of DeltaRuleTask::steps. A unit vector is an RMS norm with a constant weight.
  void prepare(int row, int head, float* step) const {
    const auto dim = static_cast<int>(key_dim_);
    const std::int64_t key_col = head / (args_.heads() / (args_.keys.cols / dim)) * key_dim_;
    const float epsilon = DeltaRuleArgs::kNormEpsilon / static_cast<float>(dim);
    kernels_.rms_norm(floats(args_.queries, row) + key_col, query_gains_.data(), dim, epsilon, step);
    kernels_.rms_norm(floats(args_.keys, row) + key_col, key_gains_.data(), dim, epsilon, step + dim);

    const ForgetGate& forget = args_.forget;
    const int gates = forget.logits.cols / args_.heads();
    const auto own = [&](Tensor x, int index) { return floats(x, index) + std::int64_t{head} * gates; };
    const float* logits = own(forget.logits, row);
    const float* rates = own(forget.rate_and_bias, 0);
    const float* biases = own(forget.rate_and_bias, 1);
    float* const kept = step + 2 * key_dim_;
    if (forget.lower_bound < 0) {
      kernels_.gated->bounded_forget_gate(logits, rates, biases, gates, forget.lower_bound, kept);
    } else {
      for (int i = 0; i < gates; ++i) kept[i] = softplus_forget_gate(logits[i], rates[i], biases[i]);
    }
    std::fill(kept + gates, kept + dim, kept[0]);
  }

  const KernelTable& kernels_;
  const DeltaRuleArgs& args_;
  std::int64_t key_dim_;
  int value_dim_;
  std::vector<float> query_gains_, key_gains_;
};

}  // namespace

void delta_rule(Workers& workers, const DeltaRuleArgs& args) {
  DeltaRule(workers.kernels(), args).run(workers);
}

}  // namespace cleave::cpu
