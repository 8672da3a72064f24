#include "host/weights/weight_client.hpp"

#include <thread>

#include "base/log.hpp"
#include "base/timing.hpp"
#include "host/secrets.hpp"

namespace cleave::host {
namespace {

constexpr std::size_t kRequestsInFlight = 16;
constexpr std::chrono::seconds kReplyTimeout{60};

}  // namespace

template <typename Receive>
auto WeightClient::await(Receive receive) {
  try {
    for (const Clock::time_point deadline = Clock::now() + kReplyTimeout; Clock::now() < deadline;) {
      if (auto message = link_->handshake() ? receive() : std::nullopt) return std::move(*message);
      if (link_->is_closed()) throw Error("its connection closed");
      transport::wait_for(link_->watch(), std::chrono::seconds(1));
    }
  } catch (const Error& error) {
    throw Lost("{}", error.what());
  }
  throw Lost("it has not answered for {} s", kReplyTimeout.count());
}

void WeightClient::ask(std::span<const Subject> subjects, const OnReply& on_reply) {
  const std::lock_guard lock(mutex_);
  std::size_t answered = 0;
  for (int failures = 0;;) {
    const std::size_t before = answered;
    try {
      return exchange(subjects, answered, on_reply);
    } catch (const Lost& error) {
      link_.reset();
      if (!is_patient_) throw;
      // The first failure is no news: the front end hangs up on an idle connection.
      failures = answered > before ? 1 : failures + 1;
      if (failures == 2) log::warning("a rank here waits for the front end's weights: {}", error.what());
      if (failures > 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    } catch (...) {
      link_.reset();
      throw;
    }
  }
}

WeightClient::Answer WeightClient::ask(const Subject& subject) {
  Answer result;
  ask({&subject, 1}, [&](std::size_t /*index*/, Answer answer) {
    result = std::move(answer);
    return true;
  });
  return result;
}

void WeightClient::exchange(std::span<const Subject> subjects, std::size_t& answered,
                            const OnReply& on_reply) {
  for (std::size_t sent = answered; answered < subjects.size(); ++answered) {
    if (!link_) connect();
    for (; sent < std::min(answered + kRequestsInFlight, subjects.size()); ++sent)
      link_->send(protocol::WeightRequest{supply_.weights_id, subjects[sent]});
    protocol::HostMessage message = await([this] { return link_->receive(); });
    auto* reply = std::get_if<protocol::WeightReply>(&message);
    if (reply == nullptr) throw Lost("it spoke out of turn");
    if (!reply->refusal.empty()) throw Error("{}", reply->refusal);
    Answer answer{std::move(*reply)};
    if (std::holds_alternative<protocol::Piece>(subjects[answered]))
      answer.bytes = await([this] { return link_->receive_bare(protocol::Piece::kMaxBytes); });
    if (!on_reply(answered, std::move(answer))) return link_.reset();
  }
}

void WeightClient::connect() {
  try {
    const transport::tcp::Address address = transport::tcp::resolve(supply_.front_end, supply_.port);
    link_ = std::make_unique<HostLink>(transport::tcp::connect(address, std::chrono::seconds(2)),
                                       transport::TlsStream::Side::client, cluster_token(address));
  } catch (const Error& error) {
    throw Lost("{}", error.what());
  }
  await([this] { return link_->receive(); });  // its Welcome
}

}  // namespace cleave::host
