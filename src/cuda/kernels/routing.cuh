#pragma once

#include "cuda/kernels/values.cuh"

// From a router's logits to the lists of the grouped matmuls.
namespace cleave::cuda {

/// A warp for each token. Lane `k` ends up with the token's `k`th route.
struct ChooseExpertsKernel : ChooseExperts {
  static constexpr int kThreads = 128;
  static constexpr int kWarps = kThreads / kLanes;
  static constexpr bool kStartsEarly = true;
  int blocks() const { return ceil_div(logits.rows, kWarps); }

  struct OfToken {
    float scores[kMaxExperts], choice_scores[kMaxExperts];
    float of_groups[kMaxExperts];
  };
  struct Shared {
    OfToken of_warp[kWarps];
  };

  /// For softmax the score is the logit, which sorts the same way.
  CLEAVE_DEVICE float score_of(float logit) const {
    constexpr float kSoftplusIsLinear = 20;
    if (spec.scoring == Scoring::sigmoid) return 1 / (1 + expf(-logit));
    if (spec.scoring == Scoring::softmax) return logit;
    return sqrtf(logit > kSoftplusIsLinear ? logit : log1pf(expf(logit)));
  }

  /// Finds the largest values one by one, ties to the lower index, and gives the `k`th to lane `k`. `taken`
  /// has a bit for each value that the lane looks after.
  static CLEAVE_DEVICE int take_largest(const float* values, int count, int wanted, unsigned& taken) {
    int own = 0;
    for (int k = 0; k < wanted; ++k) {
      unsigned best = 0;
      int place = 0;
      CLEAVE_UNROLL_4 for (int index = lane_index(); index < count; index += kLanes) {
        const unsigned rank = (taken >> index / kLanes & 1) != 0 ? 0 : greater(rank_of(values[index]), 1U);
        place = rank > best ? index : place;
        best = greater(best, rank);
      }
      const bool is_best = best == largest_in_warp(best);
      const int chosen = kMaxExperts - static_cast<int>(largest_in_warp(is_best ? kMaxExperts - place : 0));
      if (chosen % kLanes == lane_index()) taken |= 1U << chosen / kLanes;
      if (k == lane_index()) own = chosen;
    }
    return own;
  }

  CLEAVE_DEVICE void keep_best_groups(OfToken& token) const {
    const int size = spec.experts / spec.groups;
    for (int group = lane_index(); group < spec.groups; group += kLanes) {
      float best = -INFINITY;
      float second = -INFINITY;
      for (int expert = group * size; expert < (group + 1) * size; ++expert) {
        second = fmaxf(second, fminf(best, token.choice_scores[expert]));
        best = fmaxf(best, token.choice_scores[expert]);
      }
      token.of_groups[group] = spec.scoring == Scoring::softmax ? best : best + second;
    }
    unsigned kept = 0;
    take_largest(token.of_groups, spec.groups, spec.chosen_groups, kept);
    for (int group = lane_index(); group < spec.groups; group += kLanes) {
      for (int i = 0; i < size && (kept >> group / kLanes & 1) == 0; ++i)
        token.choice_scores[group * size + i] = -INFINITY;
    }
    sync_warp();
  }

  /// Returns whether all logits are finite.
  CLEAVE_DEVICE bool score_all(int row, OfToken& token) const {
    constexpr int kAtOnce = 8;
    bool is_finite = true;
    for (int first = lane_index(); first < spec.experts; first += kAtOnce * kLanes) {
      Vector<float, 1> own[kAtOnce];
      Vector<float, 1> biases[kAtOnce];
      load_runs(floats_of(logits, row), first, kLanes, spec.experts, own);
      load_runs(bias, first, kLanes, bias != nullptr ? spec.experts : 0, biases);
      CLEAVE_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        is_finite &= fabsf(own[i].at[0]) < INFINITY;
        const float score = token.scores[first + i * kLanes] = score_of(own[i].at[0]);
        token.choice_scores[first + i * kLanes] = score + biases[i].at[0];
      }
    }
    sync_warp();
    return ballot(!is_finite) == 0;
  }

  CLEAVE_DEVICE float weight_of(const OfToken& token, int expert) const {
    float odds = token.scores[expert];
    float total = 1;
    if (spec.scoring == Scoring::softmax) {
      const auto over_experts = [&](float start, auto combine, auto term) {
        for (int index = lane_index(); index < spec.experts; index += kLanes)
          start = combine(start, term(token.scores[index]));
        return reduce_lanes(start, combine);
      };
      const float peak = over_experts(-INFINITY, Largest{}, [](float score) { return score; });
      odds = expf(odds - peak);
      if (!spec.normalize) total = over_experts(0, Plus{}, [=](float score) { return expf(score - peak); });
    }
    // All the chosen scores may have rounded to zero.
    if (spec.normalize) total = reduce_lanes(lane_index() < spec.top_k ? odds : 0, Plus{}) + 1e-20F;
    return odds / total * spec.scale;
  }

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    if (bias != nullptr) prefetch_row(bias, spec.experts);
    await_earlier_kernels();
    const int row = block_index() * kWarps + warp_index();
    if (row >= logits.rows) return;
    OfToken& token = shared.of_warp[warp_index()];
    const bool is_finite = score_all(row, token);
    const int k = lane_index();
    int expert = 0;
    if (experts_of_token == nullptr) {
      if (spec.chosen_groups < spec.groups) keep_best_groups(token);
      unsigned taken = 0;
      expert = take_largest(token.choice_scores, spec.experts, spec.top_k, taken);
    } else if (k < spec.top_k) {
      expert = static_cast<int>(load(experts_of_token + std::int64_t{load(tokens + row)} * spec.top_k + k));
    }
    const float weight = weight_of(token, expert);
    if (k >= spec.routes_per_token()) return;
    const float shared_weight =
        spec.gates_shared_expert ? sigmoid_or_nan(load(floats_of(logits, row) + spec.experts)) : 1;
    // A sigmoid, or the top-k, would hide an overflow.
    const Route route =
        k < spec.top_k ? Route{expert, is_finite ? weight : NAN} : Route{spec.experts, shared_weight};
    store(routes + std::int64_t{row} * spec.routes_per_token() + k, route);
    store(routes_for_host + std::int64_t{row} * spec.routes_per_token() + k, route);
  }
};

/// A counting sort, in one block. The order of an expert's routes varies, but no row's result depends on it.
struct GroupRoutesKernel : GroupRoutes {
  static constexpr int kThreads = 512;
  static constexpr int kOwnExperts = kMaxExperts / kThreads;
  static constexpr bool kStartsEarly = true;
  static int blocks() { return 1; }

  struct Shared {
    int counts[kMaxExperts];
    int next_place[kMaxExperts];
    BlockScan<kThreads> scan;
  };

  CLEAVE_DEVICE void operator()(Shared& shared) const {
    ExpertRows own[kOwnExperts] = {};
    CLEAVE_UNROLL for (int i = 0; i < kOwnExperts; ++i) {
      const int expert = i * kThreads + thread_index();
      shared.counts[expert] = 0;
      if (expert < expert_count) own[i] = load_weight(experts + expert);
    }
    sync_block();
    await_earlier_kernels();
    CLEAVE_UNROLL_4 for (int index = thread_index(); index < route_count; index += kThreads)
        increment_atomically(shared.counts[load(routes + index).expert]);
    sync_block();

    // Tasks count in the upper half, and routes in the lower.
    const auto count_of = [&](int i) {
      return own[i].up.data != nullptr ? shared.counts[i * kThreads + thread_index()] : 0;
    };
    std::int64_t both = 0;
    CLEAVE_UNROLL for (int i = 0; i < kOwnExperts; ++i) both +=
        count_of(i) + (std::int64_t{ceil_div(count_of(i), task_rows)} << 32);
    const auto [before, total] = shared.scan(both);
    auto place = static_cast<int>(before);
    auto task = static_cast<int>(before >> 32);
    CLEAVE_UNROLL for (int i = 0; i < kOwnExperts; ++i) {
      shared.next_place[i * kThreads + thread_index()] = place;
      shared.counts[i * kThreads + thread_index()] = count_of(i);  // none for an expert of another batch
      for (const int end = place + count_of(i); place < end; ++task) {
        const int count = lesser(end - place, task_rows);
        store(work.ups + task, work.up_task(own[i], place, count));
        store(work.downs + task, work.down_task(own[i], place, count));
        place += count;
      }
    }
    for (task = static_cast<int>(total >> 32) + thread_index(); task < task_count; task += kThreads) {
      store(&work.ups[task].out, {});
      store(&work.downs[task].out, {});
    }
    sync_block();

    CLEAVE_UNROLL_4 for (int index = thread_index(); index < route_count; index += kThreads) {
      const auto [expert, weight] = load(routes + index);
      if (shared.counts[expert] == 0) continue;
      place = increment_atomically(shared.next_place[expert]);
      store(work.row_of_route + place, index / per_token);
      store(terms + index, {row_at(work.results, place), weight});
    }
  }
};

}  // namespace cleave::cuda
