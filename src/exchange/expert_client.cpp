#include "exchange/expert_client.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace cleave::exchange {

bool ExpertClient::Chunk::awaits_any(int first_destination) const {
  for (int destination = first_destination; destination < std::ssize(items); ++destination) {
    if (awaits(destination)) return true;
  }
  return false;
}

ExpertClient::ExpertClient(Device& device, placement::Placement placement, const HeldExperts& local,
                           wire::Format format, ResidentExperts* residents)
    : device_(device),
      placement_(std::move(placement)),
      local_(local),
      format_(format),
      residents_(residents),
      destinations_(placement_, local) {
  for (int layer = 0; layer < placement_.layers(); ++layer) {
    const bool is_local =
        std::ranges::all_of(local.layer(layer), [](const Expert& expert) { return expert.up != nullptr; });
    tables_.push_back(is_local ? device.make_expert_table(local.layer(layer), format.dtype) : nullptr);
  }
}

void ExpertClient::connect(int holder, std::shared_ptr<transport::Link> link, bool shares_cores) {
  const std::int64_t slot_bytes = std::ssize(link->outbox(0));
  if (slot_bytes_ != 0 && slot_bytes != slot_bytes_) throw Error("its window is not the size of the others");
  destinations_.add(holder, std::move(link), shares_cores);
  slot_bytes_ = slot_bytes;
}

void ExpertClient::adopt(placement::Placement placement) {
  if (!placement.succeeds(placement_)) throw Error("the front end's placement is for another model");
  placement_ = std::move(placement);
}

bool ExpertClient::is_drained() const {
  return std::ranges::none_of(chunks_, [this](const Chunk& chunk) {
    return chunk.placement_version != placement_.version() && chunk.awaits_any(kLocal + 1);
  });
}

bool ExpertClient::run_on_device(const Transfer& transfer) {
  if (!transfer.routes->are_pending || !tables_[transfer.layer]) return false;
  tables_[transfer.layer]->run(transfer.rows, *transfer.routes, transfer.out);
  return true;
}

bool ExpertClient::dispatch_send(Transfer& transfer) {
  const int sent_before = transfer.sent_tokens;
  if (sent_before == 0) transfer.serial = static_cast<int>(++transfers_);
  if (sent_before == 0 && transfer.routes->are_pending) {
    if (run_on_device(transfer)) {
      transfer.sent_tokens = transfer.combined_tokens = transfer.rows.rows;
      if (residents_ != nullptr) residents_->count_tokens(transfer.layer, transfer.rows.rows);
    } else {
      device_.await_routes(transfer.rows, format_.item_dtype(), format_.hadamard);
    }
  }
  // The lowest free slot, so that the memory of the others is touched only when it is needed.
  const int last_slot = transfer.step == StepKind::prefill ? kLastSlot - 1 : kLastSlot;
  for (int slot = 0; slot <= last_slot && transfer.sent_tokens < transfer.rows.rows; ++slot) {
    Chunk& chunk = chunks_[slot];
    if (chunk.transfer != nullptr) continue;
    chunk.transfer = &transfer;
    chunk.first_token = transfer.sent_tokens;
    chunk.tokens = chunk_tokens(transfer);
    chunk.must_be_sent = true;
    transfer.sent_tokens += chunk.tokens;
    try_send(slot);
  }
  // A short prefill may hold the last slot, and does not advance during a decode step. So a transfer that
  // lacks a slot runs that chunk's local experts too.
  const bool needs_slot = transfer.sent_tokens < transfer.rows.rows;
  double cost = 0;
  for (int slot = 0; slot <= last_slot && cost < transfer.unit_cost; ++slot) {
    const Chunk& chunk = chunks_[slot];
    if (chunk.awaits(kLocal) && (chunk.transfer == &transfer || (needs_slot && slot == kLastSlot)))
      cost += run_local_experts(slot, transfer.unit_cost);
  }
  return transfer.sent_tokens > sent_before || cost > 0;
}

/// The unsent tokens in as few equal chunks as would fit even if one rank held every route.
int ExpertClient::chunk_tokens(const Transfer& transfer) const {
  const std::int64_t unsent = transfer.rows.rows - transfer.sent_tokens;
  if (placement_.holds(placement_.attention_holder(), transfer.layer, 0)) return static_cast<int>(unsent);
  const std::int64_t max_tokens = wire::routes_that_fit(format_, slot_bytes_) / transfer.routes->per_token;
  expect(max_tokens > 0, "slots with room for one token");
  return static_cast<int>(ceil_div(unsent, ceil_div(unsent, max_tokens)));
}

bool ExpertClient::try_send(int slot) {
  Chunk& chunk = chunks_[slot];
  if (!assign_destinations(chunk)) {
    chunk.items.clear();
    return false;
  }
  chunk.must_be_sent = false;
  chunk.placement_version = placement_.version();
  send(slot);
  return true;
}

bool ExpertClient::assign_destinations(Chunk& chunk) {
  const Transfer& transfer = *chunk.transfer;
  const std::int64_t per_token = transfer.routes->per_token;
  const auto first = transfer.routes->experts.begin() + chunk.first_token * per_token;
  std::vector<int>& experts = chunk.experts;
  experts.assign(first, first + chunk.tokens * per_token);
  placement_.spread_shared_expert(transfer.layer, experts);
  routes_to_expert_.assign(placement_.experts(transfer.layer), 0);
  for (const int expert : experts) ++routes_to_expert_[expert];
  if (!destinations_.choose(transfer.layer, routes_to_expert_, chunk.destination_of_expert)) return false;

  chunk.table.count(experts, transfer.routes->per_token, chunk.destination_of_expert, destinations_.size(),
                    std::min(device_.threads_for(std::ssize(experts) * format_.cols), chunk.tokens));
  chunk.results.assign(destinations_.size(), {});
  chunk.items.resize(destinations_.size());
  for (int destination = 0; wire::Item & item : chunk.items) {
    const RouteTable::Share share = chunk.table.share(destination++);
    item = {transfer.serial, transfer.layer, share.rows, share.routes, std::move(item.groups), transfer.step};
    item.groups.clear();
  }
  for (int expert = 0; const int routes : routes_to_expert_) {
    if (routes > 0) chunk.items[chunk.destination_of_expert[expert]].groups.push_back({expert, routes});
    ++expert;
  }
  return true;
}

// Local rows are encoded just as the wire's are, so that on CPUs no bit depends on where an expert is.
void ExpertClient::send(int slot) {
  Chunk& chunk = chunks_[slot];
  std::vector<DispatchTarget> targets(chunk.items.size());
  chunk.messages.resize(chunk.items.size());
  for (int rank = kLocal + 1; rank < destinations_.size(); ++rank) {
    if (!chunk.uses(rank)) continue;
    transport::Link& link = *destinations_.link(rank);
    const wire::Outgoing& message = chunk.messages[rank] =
        wire::write_item(chunk.items[rank], format_, link.outbox(slot));
    targets[rank] = {wire::on_device(message.body.rows, link), message.body.row_of_route};
  }
  const wire::Item& local = chunk.items[kLocal];
  chunk.local_row_of_route.resize(local.routes);
  chunk.local_results.reshape(device_, local.routes, format_.cols, format_.dtype);
  chunk.local_routes_run = 0;
  targets[kLocal] = {chunk.local_rows.reshape(device_, local.rows, format_.cols, format_.item_dtype()),
                     chunk.local_row_of_route};

  device_.dispatch({chunk.transfer->rows.slice_rows(chunk.first_token, chunk.tokens), chunk.table, targets,
                    format_.hadamard});
  // Local experts overlap with ranks that have cores of their own. Two pools on the same cores would only
  // preempt each other, so there the cores are handed over afterwards.
  publish(slot, /*shares_cores=*/false);
  if (local.routes == 0) finish_local_experts(slot);
}

void ExpertClient::finish_local_experts(int slot) {
  Chunk& chunk = chunks_[slot];
  chunk.results[kLocal] = chunk.local_results;
  if (chunk.items[kLocal].routes < chunk.tokens * chunk.table.per_token()) device_.release_cores();
  publish(slot, /*shares_cores=*/true);
}

void ExpertClient::publish(int slot, bool shares_cores) {
  const Chunk& chunk = chunks_[slot];
  for (int rank = kLocal + 1; rank < destinations_.size(); ++rank) {
    if (chunk.uses(rank) && destinations_.shares_cores(rank) == shares_cores)
      destinations_.link(rank)->publish_rows(slot, chunk.messages[rank].head_bytes,
                                             chunk.messages[rank].bytes);
  }
}

/// Runs the chunk's next experts until they have cost `unit_cost`, and returns what they did cost.
double ExpertClient::run_local_experts(int slot, double unit_cost) {
  Chunk& chunk = chunks_[slot];
  const wire::Item& item = chunk.items[kLocal];
  int& first = chunk.local_routes_run;
  std::vector<ExpertGroup> groups;
  double cost = 0;
  for (int end = 0; const wire::Group& group : item.groups) {
    const Expert& expert = local_.at(item.layer, group.expert);
    const double parameters = 3.0 * expert.up->inputs * expert.up->outputs;
    for (end += group.routes; first < end && cost < unit_cost;) {
      const int routes = placement::routes_in_unit(parameters, end - first, unit_cost);
      groups.push_back({&expert, chunk.local_rows, std::span(chunk.local_row_of_route).subspan(first, routes),
                        chunk.local_results.slice_rows(first, routes)});
      cost += placement::expert_cost(parameters, routes);
      first += routes;
    }
  }
  device_.experts(groups);
  if (first == item.routes) finish_local_experts(slot);
  return cost;
}

bool ExpertClient::combine_recv() {
  for (int rank = kLocal + 1; rank < destinations_.size(); ++rank) {
    transport::Link* link = destinations_.link(rank);
    if (link == nullptr) continue;
    collect_replies(rank, *link);
    if (link->is_lost()) drop(rank);
  }
  bool progressed = false;
  for (int slot = 0; slot < transport::Channel::kSlots; ++slot) {
    Chunk& chunk = chunks_[slot];
    if (chunk.transfer == nullptr || chunk.awaits_any()) continue;
    if (chunk.must_be_sent) {
      progressed |= try_send(slot);
    } else {
      combine(chunk);
      progressed = true;
    }
  }
  return progressed;
}

void ExpertClient::collect_replies(int destination, transport::Link& link) {
  try {
    while (const std::optional<transport::Channel::Arrival> arrival = link.receive()) {
      Chunk& chunk = chunks_[arrival->slot];
      if (!chunk.awaits(destination)) throw Error("none was owed");
      chunk.results[destination] =
          wire::on_device(wire::read_reply(arrival->bytes, format_, chunk.items[destination]), link);
    }
  } catch (const Error& error) {
    link.cut(fmt::format("a malformed reply came: {}", error.what()));
  }
}

/// Failover. Even replies that have come are discarded, as they lie in the lost link's memory.
void ExpertClient::drop(int destination) {
  bool was_in_use = false;
  for (Chunk& chunk : chunks_) {
    if (!chunk.uses(destination)) continue;
    chunk.items[destination] = {};
    chunk.must_be_sent = true;
    was_in_use = true;
  }
  if (was_in_use) ++failovers_;
  destinations_.remove(destination);
}

void ExpertClient::combine(Chunk& chunk) {
  Transfer& transfer = *std::exchange(chunk.transfer, nullptr);
  const std::int64_t first_route = std::int64_t{chunk.first_token} * transfer.routes->per_token;
  device_.combine({chunk.table, chunk.results, std::span(transfer.routes->weights).subspan(first_route),
                   transfer.out.slice_rows(chunk.first_token, chunk.tokens)});
  transfer.combined_tokens += chunk.tokens;
  if (residents_ != nullptr) residents_->count(transfer.layer, chunk.experts);
}

}  // namespace cleave::exchange
