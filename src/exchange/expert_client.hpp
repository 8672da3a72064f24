#pragma once

#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "exchange/destinations.hpp"
#include "exchange/resident_experts.hpp"
#include "exchange/wire.hpp"
#include "tensor/routing.hpp"
#include "tensor/scratch.hpp"

namespace cleave::exchange {

/// The dispatch and combine of one micro-batch at one layer. It must not move until it is done.
struct Transfer {
  int layer = 0;
  Tensor rows;
  const Routes* routes = nullptr;
  Tensor out;  // each token's weighted sum
  StepKind step = StepKind::decode;
  double unit_cost = std::numeric_limits<double>::infinity();  // multiply-adds of local experts at a time

  // Only ExpertClient writes these.
  int serial = 0;
  int sent_tokens = 0;
  int combined_tokens = 0;

  bool is_done() const { return combined_tokens == rows.rows; }
};

/// An attention rank's side of dispatch and combine. Neither blocks; each returns whether it made progress.
///
/// A transfer is cut into chunks of whole tokens, sized to a channel's slots, so that any batch fits and
/// replies can be summed in place. A chunk sends one item to each holder (a rank that holds experts) that it
/// has routes to, in the same slot number on every link. Other holders get nothing and owe nothing.
///
/// A prefill leaves the last slot free, so that the steps which pass it do not wait for its replies.
///
/// A chunk that loses one of its holders is sent again, once the others have answered and so freed the slot.
/// It waits for as long as one of its experts has no holder.
class ExpertClient {
 public:
  /// `local` is what the attention rank holds itself. `residents`, if given, counts all routes.
  ExpertClient(Device& device, placement::Placement placement, const HeldExperts& local, wire::Format format,
               ResidentExperts* residents = nullptr);

  /// Uses an FFN rank, which has the experts of `holder`, until its link is lost.
  void connect(int holder, std::shared_ptr<transport::Link> link, bool shares_cores = false);
  /// Uses a connected rank only for the experts that no other has.
  void keep_as_last_resort(const transport::Link& link) { destinations_.keep_as_last_resort(link); }
  /// Routes by another placement from now on. Throws unless it differs only in what the FFN ranks hold.
  void adopt(placement::Placement placement);
  /// Whether no FFN rank owes a reply under an earlier placement.
  bool is_drained() const;

  /// Leaves a transfer to the Device, if its routes are pending there and all its experts are local.
  bool run_on_device(const Transfer& transfer);
  /// Sends as many chunks as there are free slots, and runs a unit of their local experts.
  bool dispatch_send(Transfer& transfer);
  /// Combines every chunk, of any transfer, whose replies are all in. A malformed reply cuts its link.
  bool combine_recv();

  /// Times that a lost holder's rows had to be sent again, since the last call.
  std::int64_t take_failovers() { return std::exchange(failovers_, 0); }

 private:
  static constexpr int kLocal = Destinations::kLocal;
  static constexpr int kLastSlot = transport::Channel::kSlots - 1;

  struct Chunk {
    Transfer* transfer = nullptr;  // null while the slot is free
    int first_token = 0;
    int tokens = 0;
    bool must_be_sent = false;
    int placement_version = 0;  // under which it was last sent
    std::vector<int> experts;
    std::vector<int> destination_of_expert;
    RouteTable table;
    // By destination.
    std::vector<wire::Item> items;
    std::vector<Tensor> results;
    std::vector<wire::Outgoing> messages;

    Scratch local_rows, local_results;
    std::vector<int> local_row_of_route;
    int local_routes_run = 0;

    bool uses(int destination) const {
      return transfer != nullptr && destination < std::ssize(items) && items[destination].routes > 0;
    }
    bool awaits(int destination) const { return uses(destination) && results[destination].rows == 0; }
    bool awaits_any(int first_destination = kLocal) const;
  };

  int chunk_tokens(const Transfer& transfer) const;
  bool try_send(int slot);
  bool assign_destinations(Chunk& chunk);
  void send(int slot);
  void publish(int slot, bool shares_cores);
  double run_local_experts(int slot, double unit_cost);
  void finish_local_experts(int slot);
  void collect_replies(int destination, transport::Link& link);
  void drop(int destination);
  void combine(Chunk& chunk);

  Device& device_;
  placement::Placement placement_;
  const HeldExperts& local_;
  wire::Format format_;
  ResidentExperts* residents_;
  Destinations destinations_;
  std::vector<std::unique_ptr<ExpertTable>> tables_;  // by layer; null unless all its experts are local
  std::int64_t slot_bytes_ = 0;                       // of every link
  std::array<Chunk, transport::Channel::kSlots> chunks_;
  std::vector<int> routes_to_expert_;
  unsigned transfers_ = 0;
  std::int64_t failovers_ = 0;
};

}  // namespace cleave::exchange
