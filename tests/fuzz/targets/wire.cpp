// Reads what a peer sends: an item or a reply of the exchange, the plan of a step, a control message, or all
// that either end of a link reads before the other has proved itself.

#include "exchange/wire.hpp"

#include <algorithm>

#include "fuzz/target.hpp"
#include "host/host_link.hpp"
#include "placement/placement.hpp"
#include "protocol/host_messages.hpp"
#include "protocol/message_checks.hpp"
#include "protocol/turn.hpp"
#include "transport/socket_pair.hpp"

namespace cleave::fuzz {
namespace {

using namespace protocol;

enum Part { message, reader };

constexpr exchange::wire::Format kPlain{.cols = 3, .dtype = DType::bfloat16};
constexpr exchange::wire::Format kQuantized{.cols = 5, .dtype = DType::float32, .int8_items = true};
constexpr int kVocabSize = 100;

exchange::wire::Item some_item() {
  return {.transfer = 7, .layer = 1, .rows = 2, .routes = 3, .groups = {{0, 2}, {4, 1}}};
}

std::vector<placement::ExpertLayer> some_layers() {
  return {{.experts = 5, .routes_per_token = 2, .shared_parameters = 1}};
}

GenerationRequest some_request() {
  return {.prompt = {1, 2},
          .max_tokens = 5,
          .stop_tokens = {3},
          .sampling = {.logit_bias = {{4, -1}}},
          .logprobs = 1,
          .score_prompt = true,
          .grammar = "grammar"};
}

void check_inside(const Tensor& rows, std::span<std::byte> bytes) {
  expect(rows.rows > 0 && rows.data > bytes.data() && rows.row(rows.rows) == bytes.data() + bytes.size(),
         "rows that end where the message does");
}

void check_item(std::span<std::byte> bytes, exchange::wire::Format format) {
  const exchange::wire::Received received = exchange::wire::read_item(bytes, format);
  const exchange::wire::Item& item = received.item;
  check_inside(received.rows, bytes);
  std::int64_t routes = 0;
  for (const exchange::wire::Group& group : item.groups) routes += std::max(group.routes, 0);
  expect(routes == item.routes && routes == std::ssize(received.row_of_route), "a row for every route");
  expect(std::ranges::min(received.row_of_route) >= 0 && std::ranges::max(received.row_of_route) < item.rows,
         "routes to rows that exist");
  // An item with few rows and many routes may ask for more than a slot holds.
  std::vector<std::byte> slot(exchange::wire::slot_bytes_for(format, 8));
  const exchange::wire::Outgoing reply = exchange::wire::write_reply(item, format, slot);
  const std::span sent = std::span(slot).first(reply.bytes);
  check_inside(exchange::wire::read_reply(sent, format, item), sent);
}

void read_plan(std::string_view bytes) {
  constexpr cache::CacheCapacity kCache{.pages = 4, .page_tokens = 2, .state_slots = 2};
  for (const auto& ubatch : protocol::decode_turn(bytes, kVocabSize, kCache).plan.ubatches) {
    for (const protocol::StepPlan::Chunk& chunk : ubatch) {
      if (chunk.tokens.empty()) continue;
      const int last_page =
          chunk.blocks.pages.at((chunk.first_position + chunk.tokens.size() - 1) / kCache.page_tokens);
      expect(last_page >= 0 && last_page < kCache.pages, "a page for every token");
    }
  }
}

/// What one end of a link answers to `bytes`. Each handshake has fresh keys, so no recording can complete it.
std::string answer_stranger(transport::TlsStream::Side side, std::string_view bytes) {
  auto [ours, theirs] = transport::make_socket_pair();
  host::HostLink link(std::move(ours), side, "token");
  transport::SocketStream stranger(std::move(theirs));
  // In two pieces, as a record may be cut anywhere.
  for (const std::string_view piece : {bytes.substr(0, bytes.size() / 3), bytes.substr(bytes.size() / 3)}) {
    stranger.write(std::as_bytes(std::span(piece)));
    expect(!link.handshake(), "a stranger who is not let in");
  }
  std::string answer(1 << 12, 0);
  answer.resize(stranger.read(std::as_writable_bytes(std::span(answer))));
  return answer;
}

// What a receiver does first with a message that has passed.
void use(const auto& /*kind*/) {}
void use(const protocol::Submit& submit) {
  protocol::check_request(submit.request, submit.progress, kVocabSize, 64);
}
void use(const protocol::Loaded& loaded) {
  expect(loaded.cache.bytes() >= 0, "a cache whose size has not overflowed");
}

void use(const protocol::Assignment& assignment) {
  const placement::Placement& placement = assignment.placement;
  placement.check_covers(some_layers());
  for (int expert = 0; expert < placement.experts(0); ++expert) {
    const std::span<const int> holders = placement.holders(0, expert);
    expect(!holders.empty(), "a holder for every expert");
    expect(std::ranges::min(holders) >= 0 && std::ranges::max(holders) <= placement.attention_holder(),
           "holders that exist");
  }
}

void use(const protocol::Updates& updates) {
  for (const auto& [id, update] : updates.requests)
    protocol::check_update(update, some_request(), {}, kVocabSize);
}

template <typename Message>
void read_control(std::string_view bytes, Message (*decode)(std::string_view)) {
  const Message decoded = decode(bytes);
  const std::string again = encode(decoded);
  expect(succeeds([&] { expect(encode(decode(again)) == again, "the same message when it is passed on"); }),
         "a message that can be passed on");
  std::visit([](const auto& kind) { use(kind); }, decoded);
}

void run(const Parts& parts) {
  // A copy of the exact size, so that ASan sees any read beyond it.
  const auto source = std::as_bytes(std::span(parts[message]));
  std::vector<std::byte> bytes(source.begin(), source.end());
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::string& name = parts[reader];
  if (name == "command") return read_control(text, protocol::decode_command);
  if (name == "report") return read_control(text, protocol::decode_report);
  if (name == "host") return read_control(text, protocol::decode_host_message);
  if (name == "caller" || name == "front end") {
    const transport::TlsStream::Side side =
        name == "caller" ? transport::TlsStream::Side::server : transport::TlsStream::Side::client;
    answer_stranger(side, text);
    return;
  }
  if (name == "plan") return read_plan(text);
  if (name == "reply") return check_inside(exchange::wire::read_reply(bytes, kPlain, some_item()), bytes);
  check_item(bytes, name == "int8 item" ? kQuantized : kPlain);
}

void mutate_reader(std::string& part, std::string_view donor, Mutator& /*mutator*/) { part = donor; }

std::string written(decltype(exchange::wire::write_item) write, exchange::wire::Format format) {
  std::vector<std::byte> slot(exchange::wire::slot_bytes_for(format, some_item().routes));
  const exchange::wire::Outgoing outgoing = write(some_item(), format, slot);
  return {reinterpret_cast<const char*>(slot.data()), static_cast<std::size_t>(outgoing.bytes)};
}

std::vector<Parts> seeds() {
  const protocol::Assignment assignment{.settings = {.ffn_ranks = 3, .token_bytes = {"a"}},
                                        .placement = {some_layers(), {.ffn_ranks = 3, .shares = {1, 2, 1}}},
                                        .numa_nodes = {{0, 2}}};
  const protocol::Assignment replicated{.role = protocol::Role::ffn,
                                        .settings = {.ffn_ranks = 4, .expert_copies = 2},
                                        .placement = {some_layers(), {4, 2, true}}};
  const ScoredToken token{2, -1, {{5, -0.5}}};
  const protocol::HostFacts host{
      .name = "name", .instruction_sets = {"portable", "avx2"}, .numa_nodes = {{0, 2}}};

  const std::string plan = encode(
      protocol::Turn{{{{{{1, 2, 3}, 1, 1, {.pages = {0, 3}, .state_slot = 1, .snapshots = {{2, 1, 0}}}}}}}});

  std::vector<Parts> all = {{plan, "plan"},
                            {written(exchange::wire::write_item, kPlain), "item"},
                            {written(exchange::wire::write_item, kQuantized), "int8 item"},
                            {written(exchange::wire::write_reply, kPlain), "reply"}};
  const std::string hello = answer_stranger(transport::TlsStream::Side::client, "");
  all.push_back({hello, "caller"});
  // Only the ServerHello, whose length is in its fifth byte. What follows it is under the fresh keys.
  const std::string answer = answer_stranger(transport::TlsStream::Side::server, hello);
  all.push_back({answer.substr(0, 5 + static_cast<unsigned char>(answer.at(4))), "front end"});
  for (const protocol::Command& command : std::initializer_list<protocol::Command>{
           assignment, replicated, protocol::Listen{"ip"}, protocol::Connect{.window_bytes = 1 << 20},
           protocol::Disconnect{1}, protocol::Poll{}, protocol::Submit{1, some_request(), {1, {6}}},
           protocol::Cancel{}, protocol::WeightsVerdict{"objection"},
           protocol::Place{replicated.placement}}) {
    all.push_back({encode(command), "command"});
  }
  for (const protocol::Report& report : std::initializer_list<protocol::Report>{
           protocol::Heartbeat{}, protocol::Endpoints{1, "mailbox"},
           protocol::Loaded{"cpu", 1, {4, 64, 2, 64, 256}, "folder", {{"shard", {{"w", 0, 1}}}}},
           protocol::LinkEvent{},
           protocol::Status{.links = {{1, 2, 3}}, .experts = {{1, 2, 3}}, .spans = {Span{.rows = 1}}},
           protocol::Updates{{{1, {.prompt = {token}, .tokens = {token}}}}}, protocol::Leaving{},
           protocol::Failure{"cause"}, protocol::Ended{}, protocol::LateWeights{{{"shard", {{"w", 0, 1}}}}},
           protocol::Placed{2, {{"shard", {{"w", 0, 1}}}}, "cause"}}) {
    all.push_back({encode(report), "report"});
  }
  for (const protocol::HostMessage& from_host : std::initializer_list<protocol::HostMessage>{
           protocol::Welcome{.model = {.config_values = {{"a", "1"}, {"b", "2"}}}, .rank_timeout_seconds = 1},
           protocol::Offer{.partitions = {0}, .host = host, .fingerprint = {{{"a", "1"}}, {{"w", 2}}}},
           protocol::Admission{"ranks", {0}}, protocol::Probe{{"beacon"}}, protocol::ProbeResult{},
           protocol::Start{assignment}, protocol::Stop{}, protocol::Relay{0, "message"},
           protocol::Shutdown{}}) {
    all.push_back({encode(from_host), "host"});
  }
  return all;
}

}  // namespace

const Target& target() {
  static const Target messages{run, {mutate_fields, mutate_reader}, seeds(), {}};
  return messages;
}

}  // namespace cleave::fuzz
