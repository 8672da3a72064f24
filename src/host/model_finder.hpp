#pragma once

#include <functional>
#include <optional>

#include "checkpoint/hub/locate.hpp"
#include "host/weights/weight_store.hpp"
#include "protocol/host_messages.hpp"

namespace cleave::host {

/// Finds a joining host's own source of the front end's model: its MODEL, or else the front end itself.
class ModelFinder {
 public:
  /// Finds or downloads MODEL. Empty if the command names none.
  using Locate = std::function<hub::ModelLocation(const hub::LocateOptions&)>;

  struct Found {
    protocol::Fingerprint fingerprint;
    /// Nothing if its config is not the front end's. It is equal for as long as the files are the same.
    std::optional<protocol::ModelSource> model;
  };

  /// `supply` has the front end's address, and the options of the weight cache.
  ModelFinder(Locate locate, protocol::Supply supply)
      : locate_(std::move(locate)), supply_(std::move(supply)) {}

  bool names_model() const { return locate_ != nullptr; }
  /// Throws WeightClient::Lost if the front end has gone meanwhile.
  Found find(const protocol::Welcome& welcome, bool needs_every_shard);
  /// The next `find` asks the hub again, even for the same model.
  void forget() { asks_again_ = true; }

 private:
  /// The last answer of `locate_`, which serves a restarted front end without the hub.
  struct Located {
    std::string revision;
    protocol::ModelSource wanted;
    hub::ModelLocation location;
  };

  Found find_named(const protocol::Welcome& welcome, bool needs_every_shard);
  Found mirror(protocol::ModelSource model);

  Locate locate_;
  protocol::Supply supply_;
  std::optional<Located> located_;
  bool asks_again_ = false;
  std::optional<WeightStore> store_;
};

}  // namespace cleave::host
