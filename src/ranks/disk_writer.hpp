#pragma once

#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "cache/cache_manager.hpp"
#include "cache/disk_store.hpp"
#include "ranks/block_copier.hpp"
#include "ranks/io_thread.hpp"

namespace cleave::ranks {

/// Write-behind for the disk cache. It pins nothing: a block that is evicted before the disk has had time for
/// it is not saved.
class DiskWriter {
 public:
  DiskWriter(cache::DiskStore& store, const BlockCopier& copier, const cache::CacheManager& cache,
             std::function<void()> wake);

  /// Saves a published page, or with `is_state` its snapshot. See DiskStore::write.
  void save(const cache::Digest& name, const cache::Digest& parent, int page, bool is_state);
  /// Removes entries, whether or not they have been written yet.
  void remove(std::set<cache::Digest> names);

  // As DiskCache's.
  bool advance(double now);
  std::optional<EntryCopy> take_copy();
  bool has_unsaved_entries() const { return !is_stalled_ && !(backlog_.empty() && writes_.empty()); }

 private:
  struct Save {
    cache::Digest name, parent;
    int page = 0;
    std::uint64_t generation = 0;
    bool is_state = false;
  };
  struct Write {
    std::future<void> done;
    cache::Digest name;
    std::int64_t bytes = 0;
  };

  /// Nothing if it has been evicted.
  std::optional<cache::Block> block_of(const Save& save) const;
  void finish(Write& write);

  cache::DiskStore& store_;
  const BlockCopier& copier_;
  const cache::CacheManager& cache_;
  std::deque<Save> backlog_;
  std::optional<DiskEntry> entry_;  // of the first of those, once its copy has begun
  std::deque<Write> writes_;
  std::set<cache::Digest> unsaved_;  // the names in `backlog_` and `writes_`
  std::int64_t writing_bytes_ = 0;
  std::uint64_t failures_ = 0;
  bool is_stalled_ = false;
  IoThread thread_;
};

}  // namespace cleave::ranks
