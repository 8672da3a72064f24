#include "exchange/expert_client.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave {

ExpertClient::ExpertClient(Device& device, const Placement& placement, const HeldExperts& local,
                           wire::Format format, Channels channels)
    : device_(device), placement_(placement), local_(local), format_(format), channels_(std::move(channels)) {
  expect(std::ssize(channels_) == placement.ffn_ranks(), "a channel for each FFN rank");
}

bool ExpertClient::dispatch_send(Transfer& transfer) {
  const int sent_before = transfer.sent_tokens;
  if (sent_before == 0) transfer.serial = static_cast<int>(++transfers_);
  // The lowest free slot, so that the memory of the others is touched only when it is needed.
  for (int slot = 0; slot < Channel::kSlots && transfer.sent_tokens < transfer.rows.rows; ++slot) {
    Chunk& chunk = chunks_[slot];
    if (chunk.transfer != nullptr) continue;
    chunk.transfer = &transfer;
    chunk.first_token = transfer.sent_tokens;
    chunk.tokens = chunk_tokens(transfer);
    transfer.sent_tokens += chunk.tokens;
    count_routes(chunk);
    send(slot);
    run_local_experts(chunk);
  }
  return transfer.sent_tokens > sent_before;
}

/// The unsent tokens in as few equal chunks as would fit even if one rank held every route.
int ExpertClient::chunk_tokens(const Transfer& transfer) const {
  const std::int64_t unsent = transfer.rows.rows - transfer.sent_tokens;
  std::int64_t most = unsent;
  for (const int holder : placement_.holders(transfer.layer)) {
    if (holder == placement_.attention_holder()) continue;
    const std::int64_t routes = wire::routes_that_fit(format_, std::ssize(channels_[holder]->outbox(0)));
    most = std::min(most, routes / transfer.routes->per_token);
    break;  // every channel's slots have one size
  }
  expect(most > 0, "slots with room for one token");
  return static_cast<int>(ceil_div(unsent, ceil_div(unsent, most)));
}

void ExpertClient::count_routes(Chunk& chunk) const {
  const Transfer& transfer = *chunk.transfer;
  const std::int64_t per_token = transfer.routes->per_token;
  const auto first = transfer.routes->experts.begin() + chunk.first_token * per_token;
  std::vector<int>& experts = chunk.experts;
  experts.assign(first, first + chunk.tokens * per_token);
  placement_.spread_shared_expert(transfer.layer, experts, transfer.routes->per_token);
  const std::span<const int> holder_of_expert = placement_.holders(transfer.layer);
  const int holders = placement_.ffn_ranks() + 1;
  chunk.table.count(experts, transfer.routes->per_token, holder_of_expert, holders,
                    std::min(device_.threads_for(std::ssize(experts) * format_.cols), chunk.tokens));

  chunk.results.assign(holders, {});
  chunk.items.resize(holders);
  for (int holder = 0; wire::Item & item : chunk.items) {
    const RouteTable::Share share = chunk.table.share(holder++);
    item = {transfer.serial, transfer.layer, share.rows, share.routes, std::move(item.groups)};
    item.groups.clear();
  }
  for (int expert = 0; expert < std::ssize(holder_of_expert); ++expert) {
    const int routes = chunk.table.routes_to(expert);
    if (routes > 0) chunk.items[holder_of_expert[expert]].groups.push_back({expert, routes});
  }
}

// Local rows are encoded just as the wire's are, so that no bit depends on where an expert is.
void ExpertClient::send(int slot) {
  const Chunk& chunk = chunks_[slot];
  std::vector<Outbox> outboxes(chunk.items.size());
  std::vector<std::int64_t> bytes(channels_.size());
  for (int rank = 0; rank < std::ssize(channels_); ++rank) {
    if (!chunk.awaits(rank)) continue;
    const wire::Draft draft = wire::write_item(chunk.items[rank], format_, channels_[rank]->outbox(slot));
    outboxes[rank] = draft.body;
    bytes[rank] = draft.bytes;
  }
  const wire::Item& local = chunk.items.back();
  local_row_of_route_.resize(local.routes);
  outboxes.back() = {local_rows_.reshape(device_, local.rows, format_.cols, format_.item_dtype()),
                     local_row_of_route_};

  device_.dispatch({chunk.transfer->rows.slice_rows(chunk.first_token, chunk.tokens), chunk.table, outboxes,
                    format_.mixed});
  if (local.routes == 0) device_.rest();
  for (int rank = 0; rank < std::ssize(channels_); ++rank) {
    if (chunk.awaits(rank)) channels_[rank]->publish(slot, bytes[rank]);
  }
}

void ExpertClient::run_local_experts(Chunk& chunk) {
  const wire::Item& item = chunk.items.back();
  const Tensor results = chunk.local_results.reshape(device_, item.routes, format_.cols, format_.dtype);
  std::vector<ExpertGroup> groups;
  for (int first = 0; const auto& [expert, routes] : item.groups) {
    groups.push_back({&local_.at(item.layer, expert), local_rows_,
                      std::span(local_row_of_route_).subspan(first, routes),
                      results.slice_rows(first, routes)});
    first += routes;
  }
  device_.experts(groups);
  chunk.results.back() = results;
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
    if (!chunk.awaits(rank)) throw Error("it owed none");
    chunk.results[rank] = wire::read_reply(arrival->bytes, format_, chunk.items[rank]);
  }
}

bool ExpertClient::try_combine(Chunk& chunk) {
  bool is_complete = true;
  for (int rank = 0; rank < std::ssize(channels_); ++rank) {
    if (!chunk.awaits(rank)) continue;
    if (channels_[rank]->is_lost()) throw Error("ffn rank {} went away while it owed a reply", rank);
    is_complete = false;
  }
  if (!is_complete) return false;

  Transfer& transfer = *std::exchange(chunk.transfer, nullptr);
  const std::int64_t first_route = std::int64_t{chunk.first_token} * transfer.routes->per_token;
  device_.combine({chunk.table, chunk.results, std::span(transfer.routes->weights).subspan(first_route),
                   transfer.out.slice_rows(chunk.first_token, chunk.tokens)});
  transfer.combined_tokens += chunk.tokens;
  return true;
}

}  // namespace cleave
