#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "exchange/held_experts.hpp"
#include "protocol/messages.hpp"

namespace cleave::ranks {

/// What a rank has read of the checkpoint, for the front end to check.
struct Reads {
  std::vector<checkpoint::ShardHashes> weights;
  std::vector<std::string> changed_shards;  // as in protocol::Loaded
};

/// Reads experts for a rank that is serving, and so must not wait.
class ExpertLoader {
 public:
  struct Batch {
    std::vector<Expert> experts;
    Reads reads;
  };

  virtual ~ExpertLoader() = default;
  /// Wakes the rank once the result is ready.
  virtual std::future<Batch> load(int layer, std::vector<int> experts) = 0;
  /// No more loads are coming for now.
  virtual void close() {}
};

/// An FFN rank's experts, which follow the placement. It drops those that it no longer has, and then loads
/// the new ones, each a layer at a time.
class ExpertStore {
 public:
  /// Whether any queued rows are for an expert of this layer that the rank no longer has.
  using IsInUse = std::function<bool(int layer)>;

  /// Without a `loader`, its experts cannot change.
  ExpertStore(placement::Placement placement, int partition, const std::function<Expert(int, int)>& load,
              ExpertLoader* loader);

  /// False too for a layer or an expert that does not exist.
  bool serves(int layer, int expert) const {
    return placement_.holds(partition_, layer, expert) && experts_.has(layer, expert);
  }
  const Expert& at(int layer, int expert) const { return experts_.at(layer, expert); }

  /// Supersedes any change that is under way. Only a new front end names the partition.
  void follow(placement::Placement placement, std::optional<int> partition = {});
  /// Returns whether it did anything.
  bool advance(const IsInUse& is_in_use);
  /// Whether it has all the experts of its placement and no others, or has failed to.
  bool is_settled() const { return load_layer_ == placement_.layers(); }
  int version() const { return placement_.version(); }
  /// Empty unless a load has failed since the last `follow`.
  const std::string& failure() const { return failure_; }
  /// Those of the experts that it has now, and did not start with.
  Reads later_reads() const;

 private:
  struct LaterLoad {
    int layer = 0;
    std::vector<int> experts;  // that it still has
    Reads reads;
  };

  void drop(int layer);
  void begin_load(int layer);
  void finish_load();

  placement::Placement placement_;
  int partition_;
  exchange::HeldExperts experts_;
  ExpertLoader* loader_;
  // The next layers to be brought in line.
  int drop_layer_;
  int load_layer_;
  LaterLoad loading_;
  std::future<ExpertLoader::Batch> batch_;  // valid while `loading_` is under way
  bool is_batch_stale_ = false;             // it was begun for an earlier placement
  std::vector<LaterLoad> later_loads_;
  std::string failure_;
};

}  // namespace cleave::ranks
