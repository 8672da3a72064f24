#include "ranks/batch_sampler.hpp"

#include "sampling/logit_row.hpp"

namespace cleave::ranks {

void BatchSampler::sample(Tensor logits, std::span<const RequestId> owners, Requests& requests,
                          RequestUpdates& updates) {
  std::vector<Share> shares;
  for (int row = 0; row < logits.rows; ++row) {
    const RequestId id = owners[row];
    if (updates.empty() || updates.back().first != id) updates.push_back({id, {}});
    if (row == 0 || id != owners[row - 1]) shares.push_back({&requests.at(id), updates.size() - 1, row});
    ++shares.back().rows;
  }
  if (!sample_on_device(logits, shares, updates)) sample_on_host(logits, shares, updates);
}

bool BatchSampler::sample_on_device(Tensor logits, std::span<const Share> shares, RequestUpdates& updates) {
  std::vector<SampleParams> samples;
  for (const Share& share : shares) {
    for (int row = 0; row < share.rows; ++row) {
      const std::optional<SampleParams> next = share.request->device_sample_params(row);
      if (!next) return false;
      samples.push_back(*next);
    }
  }
  std::vector<TokenId> tokens(samples.size());
  if (!device_.sample_tokens({logits, samples, tokens})) return false;
  for (const auto& [request, update, first_row, rows] : shares) {
    for (int row = first_row; row < first_row + rows && request->wants_logits(); ++row) {
      if (tokens[row] == SampleArgs::kOverflow) {
        request->fail_overflowed(dtype_, updates[update].second);
      } else {
        request->accept(tokens[row], updates[update].second);
      }
    }
  }
  return true;
}

/// Each request is a task, with its penalties, its grammar's mask and its log-probabilities.
void BatchSampler::sample_on_host(Tensor logits, std::span<const Share> shares, RequestUpdates& updates) {
  const std::size_t vocab_size = logits.cols;
  host_logits_.resize(logits.rows * vocab_size);
  device_.download(logits, host_logits_);
  device_.for_each("sampling", static_cast<int>(shares.size()), [&](int index) {
    const Share& share = shares[index];
    GenerationUpdate& update = updates[share.update].second;
    for (int row = 0; row < share.rows && share.request->wants_logits(); ++row) {
      const auto values = std::span(host_logits_).subspan((share.first_row + row) * vocab_size, vocab_size);
      if (sampling::are_finite(values)) {
        share.request->consume(values, update);
      } else {
        share.request->fail_overflowed(dtype_, update);
      }
    }
  });
}

}  // namespace cleave::ranks
