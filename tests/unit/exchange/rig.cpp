#include "exchange/rig.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/cpu_device.hpp"
#include "transport/shared_memory.hpp"

namespace cleave::exchange {
namespace {

reference::Share share_in(const ExpertServer::Work& work) {
  reference::Share share{{}, work.row_of_route, reference::rows_of(work.rows)};
  for (const auto& [expert, routes] : work.item.groups)
    share.experts.insert(share.experts.end(), routes, expert);
  return share;
}

placement::Placement placement_for(const RigShape& shape) {
  const placement::ExpertLayer layer{.experts = shape.experts,
                                     .shared_parameters = shape.has_shared_expert ? 1.0 : 0.0};
  return {std::vector(Rig::kLayers, layer), {shape.ffn_ranks, shape.expert_copies, shape.has_shared_expert}};
}

}  // namespace

Rig::Rig(RigShape shape, std::uint64_t seed)
    : shape_(shape),
      random_(seed),
      device_(cpu::make_device(cpu::choose_instruction_set(), kThreads)),
      placement_(placement_for(shape)),
      no_experts_(placement_, placement_.attention_holder(), [](int, int) { return Expert{}; }),
      clients_ends_(shape.attention_ranks, std::vector<std::weak_ptr<transport::Link>>(shape.ffn_ranks)),
      servers_ends_(shape.ffn_ranks, std::vector<std::weak_ptr<transport::Link>>(shape.attention_ranks)) {
  for (int rank = 0; rank < shape.ffn_ranks; ++rank)
    servers_.push_back(std::make_unique<ExpertServer>(placement_, rank, shape.format));
  for (int sender = 0; sender < shape.attention_ranks; ++sender) {
    clients_.push_back(std::make_unique<ExpertClient>(*device_, placement_, no_experts_, shape.format));
    for (int rank = 0; rank < shape.ffn_ranks; ++rank) connect(sender, rank);
  }
}

void Rig::connect(int client, int server) {
  auto [near, far] = transport::make_window(
      transport::window_bytes_for(wire::slot_bytes_for(shape_.format, shape_.slot_routes)));
  const auto clients_end = std::make_shared<transport::Link>(transport::open_window(std::move(near)));
  const auto servers_end = std::make_shared<transport::Link>(transport::open_window(std::move(far)));
  clients_[client]->connect(server, clients_end);
  servers_[server]->connect(servers_end);
  clients_ends_[client][server] = clients_end;
  servers_ends_[server][client] = servers_end;
}

std::vector<int> Rig::holder_of_expert(int layer) const {
  std::vector<int> holders(shape_.experts);
  for (int expert = 0; int& holder : holders) holder = placement_.holders(layer, expert++).front();
  return holders;
}

Rig::Outcome Rig::exchange(const std::vector<reference::Batch>& batches) {
  outcome_ = {"", std::vector<int>(shape_.ffn_ranks)};
  flights_.clear();
  flights_.reserve(batches.size());
  for (const reference::Batch& batch : batches) flights_.push_back(start(batch));

  for (bool moved = true; moved;) {
    moved = false;
    for (Flight& flight : flights_) moved |= client(flight.batch->sender).dispatch_send(flight.transfer);
    for (int rank = 0; rank < shape_.ffn_ranks; ++rank) receive(rank);
    moved |= answer_some();
    for (const Flight& flight : flights_) moved |= client(flight.batch->sender).combine_recv();
  }

  for (const Flight& flight : flights_) {
    if (!flight.transfer.is_done()) outcome_.mismatches += "a transfer stalled\n";
    for (const std::vector<int>& tokens : flight.tokens_due) {
      if (!tokens.empty()) outcome_.mismatches += "a rank missed some rows\n";
    }
    if (reference::count_differences(flight.out, reference::combined(*flight.batch, shape_.format)) > 0) {
      outcome_.mismatches += "the sums differ\n";
    }
  }
  return outcome_;
}

std::vector<int> Rig::serve(int rank) {
  std::vector<int> experts;
  while (const std::optional<ExpertServer::Work> work = server(rank).dispatch_recv()) {
    const reference::Share share = share_in(*work);
    reference::run_fake_experts(share, work->rows.dtype, work->results());
    ExpertServer::combine_send(*work);
    experts.insert(experts.end(), share.experts.begin(), share.experts.end());
  }
  return experts;
}

Rig::Flight Rig::start(const reference::Batch& batch) const {
  Flight flight{&batch, std::vector(batch.values.size(), NAN)};
  flight.transfer = {batch.layer, reference::view_of(batch.values, shape_.format.cols), &batch.routes,
                     reference::view_of(flight.out, shape_.format.cols)};
  for (int rank = 0; rank < shape_.ffn_ranks; ++rank) {
    flight.tokens_due.push_back(reference::tokens_for(batch, holder_of_expert(batch.layer), rank));
  }
  return flight;
}

void Rig::receive(int rank) {
  // An item does not say which tokens it has. But a client fills its free slots from the lowest up.
  std::multimap<int, ExpertServer::Work> by_slot;
  while (std::optional<ExpertServer::Work> work = server(rank).dispatch_recv()) {
    by_slot.emplace(work->slot, *work);
  }
  for (const auto& entry : by_slot) {
    const ExpertServer::Work& work = entry.second;
    const auto flight = std::ranges::find_if(flights_, [&](const Flight& each) {
      return servers_end(rank, each.batch->sender) == work.peer && each.transfer.serial == work.item.transfer;
    });
    ++outcome_.items[rank];
    if (flight == flights_.end() || work.item.rows > std::ssize(flight->tokens_due[rank])) {
      outcome_.mismatches += "a rank got rows that were not due\n";
      continue;
    }
    check_and_compute(work, rank, *flight);
    unanswered_.push_back(work);
  }
}

void Rig::check_and_compute(const ExpertServer::Work& work, int rank, Flight& flight) {
  const reference::Batch& batch = *flight.batch;
  std::vector<int>& due = flight.tokens_due[rank];
  const reference::Share wanted =
      reference::share_of(batch, std::span(due).first(work.item.rows), holder_of_expert(batch.layer), rank,
                          shape_.format.item_dtype());
  due.erase(due.begin(), due.begin() + work.item.rows);

  const reference::Share got = share_in(work);
  if (work.item.layer != batch.layer) outcome_.mismatches += "the layer differs\n";
  if (got.experts != wanted.experts) outcome_.mismatches += "the groups differ\n";
  if (got.row_of_route != wanted.row_of_route) outcome_.mismatches += "the row indices differ\n";
  if (got.rows != wanted.rows) outcome_.mismatches += "the rows differ\n";
  reference::run_fake_experts(got, work.rows.dtype, work.results());
}

bool Rig::answer_some() {
  if (unanswered_.empty()) return false;
  for (std::size_t count = 1 + random_() % unanswered_.size(); count > 0; --count) {
    std::swap(unanswered_[random_() % unanswered_.size()], unanswered_.back());
    ExpertServer::combine_send(unanswered_.back());
    unanswered_.pop_back();
  }
  return true;
}

}  // namespace cleave::exchange
