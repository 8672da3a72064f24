#include "exchange/expert_client.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "exchange/expert_server.hpp"

namespace cleave {

ExpertClient::ExpertClient(Device& device, const Placement& placement, const HeldExperts& local,
                           wire::RowFormat format, Channels channels)
    : device_(device), placement_(placement), local_(local), format_(format), channels_(std::move(channels)) {
  expect(std::ssize(channels_) == placement.ffn_ranks(), "a channel for each FFN rank");
}

bool ExpertClient::dispatch_send(Transfer& transfer) {
  const int sent_before = transfer.sent_tokens;
  // The lowest free slot, so that the memory of the others is touched only when it is needed.
  for (int slot = 0; slot < Channel::kSlots && transfer.sent_tokens < transfer.rows.rows; ++slot) {
    Chunk& chunk = chunks_[slot];
    if (chunk.transfer != nullptr) continue;
    chunk.transfer = &transfer;
    chunk.first_token = transfer.sent_tokens;
    chunk.tokens = chunk_tokens(transfer);
    transfer.sent_tokens += chunk.tokens;
    send(slot);
  }
  return transfer.sent_tokens > sent_before;
}

/// The unsent tokens in as few equal chunks as would fit even if one rank held every route.
int ExpertClient::chunk_tokens(const Transfer& transfer) const {
  const std::int64_t unsent = transfer.rows.rows - transfer.sent_tokens;
  std::int64_t most = unsent;
  if (!placement_.layers()[transfer.layer].stays_on_attention) {
    for (const auto& channel : channels_) {
      const std::int64_t routes = wire::routes_that_fit(format_, std::ssize(channel->outbox(0)));
      most = std::min(most, routes / transfer.routes->per_token);
    }
  }
  expect(most > 0, "slots with room for one token");
  return static_cast<int>(ceil_div(unsent, ceil_div(unsent, most)));
}

void ExpertClient::send(int slot) {
  Chunk& chunk = chunks_[slot];
  const Transfer& transfer = *chunk.transfer;
  const std::int64_t per_token = transfer.routes->per_token;
  const Tensor rows = transfer.rows.slice_rows(chunk.first_token, chunk.tokens);
  const auto experts = std::span(transfer.routes->experts).subspan(chunk.first_token * per_token, chunk.tokens * per_token);
  chunk.plan = plan_dispatch(placement_, transfer.layer, experts, transfer.routes->per_token);
  chunk.results.assign(chunk.plan.shares.size(), std::nullopt);

  for (DispatchPlan::Share& share : chunk.plan.shares) {
    if (share.holder == Placement::kAttention) continue;
    Channel& channel = *channels_[share.holder];
    share.item.sequence = static_cast<int>(++sequence_);
    const wire::Message message = wire::write_item(share.item, format_, channel.outbox(slot));
    device_.gather(rows, share.tokens, message.rows);
    device_.rest();
    channel.publish(slot, message.bytes);
  }
  for (int share = 0; share < std::ssize(chunk.plan.shares); ++share) {
    if (chunk.plan.shares[share].holder == Placement::kAttention) run_locally(chunk, share, rows);
  }
}

// Local rows are rounded just as the wire rounds them, so that no bit depends on where an expert is.
void ExpertClient::run_locally(Chunk& chunk, int share, Tensor rows) {
  const auto& [holder, item, tokens] = chunk.plan.shares[share];
  device_.gather(rows, tokens, local_rows_.reshape(device_, item.rows, format_.cols, format_.dtype));
  const Tensor results = chunk.local_results.reshape(device_, item.routes(), format_.cols, format_.dtype);
  device_.experts({local_rows_, find_groups(local_, item), item.row_of_route, results});
  chunk.results[share] = results;
}

bool ExpertClient::combine_recv() {
  for (int rank = 0; rank < std::ssize(channels_); ++rank) {
    try {
      collect_replies(rank);
    } catch (const Error& error) {
      throw Error("ffn rank {} sent a malformed reply: {}", rank, error.what());
    }
  }
  bool combined = false;
  for (Chunk& chunk : chunks_) combined |= chunk.transfer != nullptr && try_combine(chunk);
  return combined;
}

void ExpertClient::collect_replies(int rank) {
  while (const std::optional<Channel::Arrival> arrival = channels_[rank]->receive()) {
    Chunk& chunk = chunks_[arrival->slot];
    const auto& shares = chunk.plan.shares;
    const auto share = std::ranges::find(shares, rank, &DispatchPlan::Share::holder) - shares.begin();
    if (share == std::ssize(shares) || chunk.results[share]) throw Error("it owed none");
    chunk.results[share] = wire::read_reply(arrival->bytes, format_, shares[share].item);
  }
}

bool ExpertClient::try_combine(Chunk& chunk) {
  std::vector<Tensor> results;
  for (int share = 0; share < std::ssize(chunk.results); ++share) {
    const int holder = chunk.plan.shares[share].holder;
    if (const std::optional<Tensor>& result = chunk.results[share]) {
      results.push_back(*result);
    } else if (channels_[holder]->is_lost()) {
      throw Error("ffn rank {} went away while it owed a reply", holder);
    }
  }
  if (results.size() < chunk.results.size()) return false;

  std::vector<const std::byte*> rows(chunk.plan.sources.size());
  std::ranges::transform(chunk.plan.sources, rows.begin(),
                         [&](DispatchPlan::Source source) { return results[source.share].row(source.row); });
  Transfer& transfer = *std::exchange(chunk.transfer, nullptr);
  const std::int64_t first_route = std::int64_t{chunk.first_token} * transfer.routes->per_token;
  device_.combine({rows, std::span(transfer.routes->weights).subspan(first_route, rows.size()), format_.dtype,
                   transfer.out.slice_rows(chunk.first_token, chunk.tokens)});
  transfer.combined_tokens += chunk.tokens;
  return true;
}

}  // namespace cleave
