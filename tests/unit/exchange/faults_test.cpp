#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "exchange/rig.hpp"

namespace cleave::exchange {
namespace {

using reference::Batch;

constexpr wire::Format kFormat{64};
constexpr RigShape kShape{.format = kFormat, .experts = 8, .slot_routes = 16, .ffn_ranks = 1};
constexpr std::int32_t kMax = std::numeric_limits<std::int32_t>::max();
constexpr std::int32_t kTwoToThe31 = std::numeric_limits<std::int32_t>::min();

/// The 32-bit words at the start of a message. Those after the header are for an item with two groups.
enum class Word {
  magic,
  version,
  dtype,
  cols,
  transfer,
  layer,
  rows,
  groups,
  routes,
  step,
  first_expert,
  first_routes,
  second_expert,
  second_routes,
  first_row,
};

struct Damage {
  Word word;
  std::int32_t value;

  void apply(std::span<std::byte> message) const {
    std::memcpy(&message[static_cast<int>(word) * sizeof value], &value, sizeof value);
  }
  std::string name() const { return fmt::format("word {} set to {}", static_cast<int>(word), value); }
};

void look_for_news(const transport::Channels& channels) {
  transport::ChannelWaiter().wait(channels, -1, std::chrono::milliseconds(0));
}

/// Writes, but does not publish, a sound item in slot 0. Returns its size.
std::int64_t write_item(transport::Channel& channel,
                        const wire::Item& item = {1, 0, 2, 3, {{2, 2}, {5, 1}}}) {
  const wire::Outgoing outgoing = wire::write_item(item, kFormat, channel.outbox(0));
  for (int route = 0; int& row : outgoing.body.row_of_route) row = route++ % item.rows;
  return outgoing.bytes;
}

void expect_only_the_second_peer_is_served(Rig& rig) {
  const Rig::Outcome outcome = rig.exchange({Batch({50, kFormat.cols, 8, 2}, 1)});
  EXPECT_EQ(outcome.mismatches, "");
  EXPECT_EQ(rig.server(0).peers(), 1);
}

/// `write` fills slot 0 of the first peer, and returns the size to publish.
void expect_item_refused(const std::function<std::int64_t(transport::Channel&)>& write) {
  Rig rig(kShape);
  transport::Channel& channel = *rig.clients_end(0, 0);
  channel.publish(0, write(channel));
  expect_only_the_second_peer_is_served(rig);
  look_for_news({rig.clients_end(0, 0)});
  EXPECT_TRUE(channel.is_lost());
  EXPECT_FALSE(channel.has_arrival());
}

TEST(ExpertServer, AsksItsPeersInTurn) {
  Rig rig(kShape);
  const transport::Channel* last_served = nullptr;
  for (int turn = 0; turn < 6; ++turn) {
    for (int sender = 0; sender < 2; ++sender) {
      transport::Channel& channel = *rig.clients_end(sender, 0);
      channel.publish(0, write_item(channel));
    }
    const ExpertServer::Work work = rig.server(0).dispatch_recv().value_or(ExpertServer::Work{});
    EXPECT_EQ(work.row_of_route, (std::vector{0, 1, 0}));
    EXPECT_NE(work.peer.get(), last_served);
    last_served = work.peer.get();
  }
}

TEST(ExpertServer, DropsOnlyThePeerThatSendsABadField) {
  const std::vector<Damage> damages = {
      {Word::magic, 0},
      {Word::version, 99},
      {Word::dtype, 99},
      {Word::dtype, -1},
      {Word::dtype, static_cast<int>(DType::float16)},
      {Word::dtype, 256 + static_cast<int>(kFormat.dtype)},
      {Word::cols, 0},
      {Word::cols, kMax},
      {Word::layer, -1},
      {Word::layer, Rig::kLayers},
      {Word::rows, 0},
      {Word::rows, 3},
      {Word::rows, kMax},
      {Word::rows, kTwoToThe31},
      {Word::groups, 0},
      {Word::groups, 1},
      {Word::groups, kMax},
      {Word::groups, kTwoToThe31},
      {Word::routes, 0},
      {Word::routes, 2},
      {Word::routes, 4},
      {Word::routes, kMax},
      {Word::routes, kTwoToThe31},
      {Word::step, -1},
      {Word::step, 3},
      {Word::first_expert, -1},
      {Word::second_expert, 2},
      {Word::second_expert, 1},
      {Word::second_expert, kShape.experts},
      {Word::first_routes, 0},
      {Word::first_routes, -1},
      {Word::second_routes, kMax},
      {Word::first_row, -1},
      {Word::first_row, 2},
  };
  for (const Damage& damage : damages) {
    SCOPED_TRACE(damage.name());
    expect_item_refused([&](transport::Channel& channel) {
      const std::int64_t bytes = write_item(channel);
      damage.apply(channel.outbox(0));
      return bytes;
    });
  }
}

TEST(ExpertServer, DropsOnlyThePeerThatSendsTheWrongLength) {
  for (const std::int64_t excess : {-1, 1, -2 * kFormat.cols, kMax}) {
    SCOPED_TRACE(excess);
    expect_item_refused([&](transport::Channel& channel) { return write_item(channel) + excess; });
  }
  for (const std::int64_t bytes : {-1, 0, 39, 40}) {
    SCOPED_TRACE(bytes);
    expect_item_refused([&](transport::Channel& channel) { return std::min(write_item(channel), bytes); });
  }
}

TEST(ExpertServer, DropsOnlyThePeerWhoseReplyWouldOverflowTheSlot) {
  expect_item_refused(
      [](transport::Channel& channel) { return write_item(channel, {1, 0, 1, 100, {{2, 100}}}); });
}

TEST(ExpertServer, DropsOnlyThePeerThatDoesNotWaitForItsReplies) {
  Rig rig(kShape);
  transport::Channel& channel = *rig.clients_end(0, 0);
  for (int item = 0; item <= transport::Channel::kSlots; ++item) {
    channel.publish(0, write_item(channel));
    EXPECT_EQ(rig.server(0).dispatch_recv().has_value(), item < transport::Channel::kSlots);
  }
  expect_only_the_second_peer_is_served(rig);
}

TEST(ExpertServer, RefusesAnExpertOfAnotherRank) {
  Rig rig({.format = kFormat, .ffn_ranks = 2});
  transport::Channel& channel = *rig.clients_end(0, 0);
  channel.publish(0, write_item(channel));
  expect_only_the_second_peer_is_served(rig);
}

TEST(ExpertServer, KeepsTheIndicesThatItCheckedWhenThePeerChangesThem) {
  Rig rig(kShape);
  transport::Channel& channel = *rig.clients_end(0, 0);
  channel.publish(0, write_item(channel));
  const ExpertServer::Work work = rig.server(0).dispatch_recv().value_or(ExpertServer::Work{});
  std::ranges::fill(channel.outbox(0), std::byte{0x7F});
  EXPECT_EQ(work.row_of_route, (std::vector{0, 1, 0}));
  EXPECT_EQ(work.item.groups.at(1).expert, 5);
}

/// The first client has sent one item, and the server has taken it.
class ItemUnderWay {
 public:
  ItemUnderWay() {
    rig.client(0).dispatch_send(transfer);
    work = rig.server(0).dispatch_recv().value_or(ExpertServer::Work{});
  }

  /// Empty if the client takes the replies.
  std::string refusal() {
    const std::shared_ptr<transport::Link> link = rig.clients_end(0, 0);
    rig.client(0).combine_recv();
    return link->is_lost() ? link->cause_of_loss() : "";
  }

  Rig rig{kShape};
  Batch batch{{3, kFormat.cols, 8, 2}};
  std::vector<float> out = std::vector(batch.values.size(), NAN);
  Transfer transfer{0, reference::view_of(batch.values, kFormat.cols), &batch.routes,
                    reference::view_of(out, kFormat.cols)};
  ExpertServer::Work work;
};

TEST(ExpertServer, OutlivesAPeerThatExitsInTheMiddleOfAMessage) {
  ItemUnderWay item;
  std::ranges::fill(item.rig.clients_end(0, 0)->outbox(1).first(20), std::byte{1});
  item.rig.end_client(0);
  look_for_news({item.rig.servers_end(0, 0)});
  expect_only_the_second_peer_is_served(item.rig);

  // The work that it left can still be done and answered.
  EXPECT_EQ(reference::rows_of(item.work.rows).size(), 3U);
  std::memset(item.work.results().data, 0, row_bytes(kFormat.dtype, kFormat.cols));
  ExpertServer::combine_send(item.work);
  expect_only_the_second_peer_is_served(item.rig);
}

TEST(ExpertClient, RefusesAReplyWithABadField) {
  const std::vector<Damage> damages = {
      {Word::magic, 0},          {Word::version, 99}, {Word::dtype, 99}, {Word::cols, 32},
      {Word::transfer, 77},      {Word::layer, 1},    {Word::rows, 5},   {Word::rows, kMax},
      {Word::rows, kTwoToThe31}, {Word::groups, 1},   {Word::routes, 1},
  };
  for (const Damage& damage : damages) {
    ItemUnderWay item;
    damage.apply(item.work.peer->outbox(item.work.slot));
    ExpertServer::combine_send(item.work);
    EXPECT_TRUE(item.refusal().starts_with("a malformed reply came")) << damage.name();
    EXPECT_TRUE(std::isnan(item.out[0])) << damage.name();
  }
}

TEST(ExpertClient, RefusesAShortReply) {
  ItemUnderWay item;
  item.work.peer->publish(item.work.slot, item.work.reply.bytes - 1);
  EXPECT_TRUE(item.refusal().starts_with("a malformed reply came"));
}

TEST(ExpertClient, RefusesAReplyThatNobodyOwed) {
  ItemUnderWay unused_slot;
  unused_slot.work.peer->publish(unused_slot.work.slot + 1, unused_slot.work.reply.bytes);
  EXPECT_EQ(unused_slot.refusal(), "a malformed reply came: none was owed");

  ItemUnderWay twice;
  ExpertServer::combine_send(twice.work);
  EXPECT_EQ(twice.refusal(), "");
  ExpertServer::combine_send(twice.work);
  EXPECT_EQ(twice.refusal(), "a malformed reply came: none was owed");
  EXPECT_EQ(twice.rig.exchange({Batch({50, kFormat.cols, 8, 2}, 1)}).mismatches, "");
}

}  // namespace
}  // namespace cleave::exchange
