#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "host/host_link.hpp"

namespace cleave::host {

/// A connection to the front end's WeightServer, opened when it is first needed. Safe on any thread.
class WeightClient {
 public:
  using Subject = protocol::WeightRequest::Subject;
  struct Answer : protocol::WeightReply {
    std::string bytes;  // of a piece
  };
  /// Takes the answer to the subject at `index`, and returns whether to go on.
  using OnReply = std::function<bool(std::size_t index, Answer answer)>;

  /// The connection failed, which another attempt may mend.
  struct Lost : Error {
    using Error::Error;
  };

  /// A `patient` client calls again until a front end answers, and never throws Lost.
  WeightClient(protocol::Supply supply, bool is_patient)
      : supply_(std::move(supply)), is_patient_(is_patient) {}

  /// Keeps several requests in flight. Throws the front end's refusal of any.
  void ask(std::span<const Subject> subjects, const OnReply& on_reply);
  Answer ask(const Subject& subject);

 private:
  /// Goes on from the subject at `answered`, and counts the replies there.
  void exchange(std::span<const Subject> subjects, std::size_t& answered, const OnReply& on_reply);
  void connect();
  /// Waits until `receive` returns something. Any failure is Lost.
  template <typename Receive>
  auto await(Receive receive);

  protocol::Supply supply_;
  bool is_patient_;
  std::mutex mutex_;
  std::unique_ptr<HostLink> link_;  // with no request in flight, between calls
};

}  // namespace cleave::host
