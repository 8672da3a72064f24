// Prints the logits of a checkpoint's drafter, which no reply shows. The arguments are the model's folder,
// and `prefill` or `decode`, which says how each case is reached. Standard input is a record of
// data/oracle/drafters/. Every draft goes on with the record's token, whatever its own logits say.

#include <algorithm>
#include <iostream>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/byte_size.hpp"
#include "cpu/cpu_device.hpp"
#include "models/registry.hpp"
#include "ranks/draft_passes.hpp"

namespace cleave::ranks {
namespace {

using Tokens = std::vector<TokenId>;
using Logits = std::vector<std::vector<float>>;

/// Takes one sequence through the steps of an attention rank, and samples the given tokens.
class Reader {
 public:
  Reader(const char* folder, Tokens tokens)
      : tokens_(std::move(tokens)),
        settings_{.model = {folder},
                  .numerics = {DType::float32},
                  .ffn_ranks = 0,
                  .batch = {1, 100},
                  .kv_cache_bytes = 64 * kMiB,
                  .speculation = {.loads_drafter = true}} {}

  /// From the prefix cache, as far as earlier cases have filled it.
  Logits prefill(int length, const Tokens& drafts) {
    if (length_ > 0) scheduler_.remove(kId);
    length_ = length - 1;
    scheduler_.add(kId, {"", std::span(tokens_).first(length_)}, length_ - 1);
    while (length_ < length) step(StepKind::prefill, 0, length, drafts);
    return std::exchange(logits_, {});
  }

  /// In steps that each verify up to two right drafts, and then two wrong ones.
  Logits decode(int length, const Tokens& drafts) {
    if (length_ == 0) return prefill(length, drafts);
    while (length_ < length) step(StepKind::decode, std::min(length - length_ - 1, 2), length, drafts);
    return std::exchange(logits_, {});
  }

 private:
  static constexpr RequestId kId = 0;

  void step(StepKind kind, int right_drafts, int length, const Tokens& drafts) {
    std::vector slices = scheduler_.schedule(kind);
    if (slices.empty()) slices = scheduler_.schedule(kind = StepKind::decode);  // a prompt's last token
    scheduler::Scheduler::ScheduledTokens& slice = slices.at(0);
    Tokens inputs(tokens_.begin() + slice.first_position,
                  tokens_.begin() + slice.first_position + slice.tokens + right_drafts);
    const int end = slice.first_position + static_cast<int>(inputs.size());
    if (kind == StepKind::decode) {
      scheduler_.add_drafts(slice, right_drafts + 2);
      inputs.resize(slice.tokens, 7);
    }
    const int outputs =
        std::clamp(slice.blocks->computed - passes_.first_read_position(slice), 1, slice.tokens);
    const Tokens history(tokens_.begin(), tokens_.begin() + slice.first_position);
    run({{{{{inputs, slice.first_position, outputs, *slice.blocks, kId, kind == StepKind::decode, history}}}},
         kind});

    for (; length_ <= end; ++length_) scheduler_.extend(kId, tokens_[length_]);
    scheduler_.drop_rejected_drafts(kId);
    std::vector<protocol::Rollback> rollbacks;
    if (kind == StepKind::decode && slice.blocks->state_slot) rollbacks = {{*slice.blocks->state_slot, end}};

    DraftJobs jobs;
    DraftJob& job = jobs[kId] = {std::span(tokens_).first(length_), slice.blocks};
    if (end + 1 == length_) job.wanted = scheduler_.reserve_ahead(kId, static_cast<int>(drafts.size()));
    job.pick = [&](std::span<const float> logits, std::span<const TokenId> drafted) {
      if (length_ == length) logits_.emplace_back(logits.begin(), logits.end());
      return drafts[drafted.size()];
    };
    while (std::optional<protocol::Turn> turn = passes_.next(kind, jobs)) {
      turn->rollbacks = std::exchange(rollbacks, {});
      run(std::move(*turn));
    }
    scheduler_.finish(kind);
  }

  void run(protocol::Turn turn) {
    const StepKind kind = turn.kind;
    for (runner_.begin(std::move(turn)); runner_.is_running(kind); runner_.advance()) {
      if (!runner_.is_in_turn() && runner_.is_ready(kind)) runner_.begin({.kind = kind});
    }
  }

  Tokens tokens_;
  protocol::Settings settings_;
  checkpoint::Config config_ = checkpoint::Config::read(settings_.model.path, "");
  std::unique_ptr<const Architecture> architecture_ =
      models::read_architecture(config_, settings_.speculation);
  std::unique_ptr<Checkpoint> checkpoint_ = settings_.model.open_checkpoint(config_);
  std::unique_ptr<Device> device_ = cpu::make_device(cpu::choose_instruction_set(), 1);
  RankProfiler profiler_;
  StepRunner runner_{*architecture_,
                     *checkpoint_,
                     *device_,
                     {.settings = settings_, .placement = {architecture_->shape().layers, {}}},
                     profiler_};
  scheduler::Scheduler scheduler_{settings_.batch, runner_.cache_capacity()};
  DraftPasses passes_{*device_, runner_, runner_.shape().drafter.value_or(models::DrafterSpec{})};
  int length_ = 0;
  Logits logits_;
};

}  // namespace
}  // namespace cleave::ranks

int main(int /*argc*/, char** argv) try {
  const nlohmann::json record = nlohmann::json::parse(std::cin);
  cleave::ranks::Reader reader(argv[1], record.at("tokens"));
  for (const nlohmann::json& each : record.at("drafts")) {
    cleave::ranks::Tokens drafts;
    for (const nlohmann::json& best : each.at("top_ids")) drafts.push_back(best.at(0));
    const int length = each.at("length");
    const bool decodes = std::string_view(argv[2]) == "decode";
    std::cout << nlohmann::json(decodes ? reader.decode(length, drafts) : reader.prefill(length, drafts))
              << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
