#include <cmath>

#include <gtest/gtest.h>

#include "exchange/rig.hpp"

namespace cleave::exchange {
namespace {

constexpr wire::Format kNarrowFormat{64};

/// One client, whose batch is several chunks, and servers that answer only when told to.
class Failover {
 public:
  Failover(int ffn_ranks, int expert_copies)
      : rig({.format = kNarrowFormat,
             .slot_routes = 24,
             .attention_ranks = 1,
             .ffn_ranks = ffn_ranks,
             .expert_copies = expert_copies}) {
    rig.client(0).dispatch_send(transfer);
  }

  /// Returns the routes that it ran.
  int serve(int rank) { return static_cast<int>(rig.serve(rank).size()); }

  /// Returns the routes that each ran, by the time that nothing moves.
  std::vector<int> run_with(const std::vector<int>& ranks) {
    std::vector<int> routes(ranks.size());
    for (bool moved = true; moved;) {
      moved = rig.client(0).combine_recv();
      moved |= rig.client(0).dispatch_send(transfer);
      for (std::size_t i = 0; i < ranks.size(); ++i) {
        const int served = serve(ranks[i]);
        routes[i] += served;
        moved |= served > 0;
      }
    }
    return routes;
  }

  void kill(int rank) {
    rig.end_server(rank);
    transport::ChannelWaiter().wait({rig.clients_end(0, rank)}, -1, std::chrono::milliseconds(0));
  }

  bool is_exact() const {
    return transfer.is_done() &&
           reference::count_differences(out, reference::combined(batch, kNarrowFormat)) == 0;
  }

  Rig rig;
  reference::Batch batch{{120, kNarrowFormat.cols, 8, 3, reference::Routing::random}};
  std::vector<float> out = std::vector(batch.values.size(), NAN);
  Transfer transfer{0, reference::view_of(batch.values, kNarrowFormat.cols), &batch.routes,
                    reference::view_of(out, kNarrowFormat.cols)};
};

TEST(Failover, ExpertCopiesShareTheLoad) {
  Failover exchange(2, 2);
  for (const int routes : exchange.run_with({0, 1})) EXPECT_NEAR(routes, 180, 30);
  EXPECT_TRUE(exchange.is_exact());
  EXPECT_EQ(exchange.rig.client(0).take_failovers(), 0);
}

TEST(Failover, TheRowsOfARankThatDiesGoToTheOtherHolders) {
  for (int victim = 0; victim < 3; ++victim) {
    Failover exchange(3, 2);
    exchange.kill(victim);
    exchange.run_with({(victim + 1) % 3, (victim + 2) % 3});
    EXPECT_TRUE(exchange.is_exact()) << victim;
    EXPECT_EQ(exchange.rig.client(0).take_failovers(), 1);
  }
}

TEST(Failover, ARankThatWasGivenUpMayWriteWhatItLikes) {
  Failover exchange(2, 2);
  exchange.serve(0);
  exchange.rig.client(0).combine_recv();
  exchange.rig.clients_end(0, 0)->cut("it was silent");
  const std::shared_ptr<transport::Link> late = exchange.rig.servers_end(0, 0);
  for (int slot = 0; slot < transport::Channel::kSlots; ++slot) {
    std::ranges::fill(late->outbox(slot), std::byte{0x7F});
    late->publish(slot, 64);
  }
  exchange.run_with({1});
  EXPECT_TRUE(exchange.is_exact());
}

TEST(Failover, RowsWithNoHolderWaitForOne) {
  Failover exchange(2, 1);
  exchange.rig.clients_end(0, 1)->cut("it stalled");
  exchange.rig.servers_end(1, 0)->cut("it stalled");
  exchange.run_with({0, 1});
  EXPECT_FALSE(exchange.transfer.is_done());
  EXPECT_EQ(exchange.rig.clients_end(0, 1), nullptr);

  exchange.rig.connect(0, 1);
  exchange.run_with({0, 1});
  EXPECT_TRUE(exchange.is_exact());
}

}  // namespace
}  // namespace cleave::exchange
