#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "ranks/disk_writer.hpp"
#include "scheduler/scheduler.hpp"

namespace cleave::ranks {

/// The prefix cache's tier on disk, as a replica's leader runs it.
///
/// A new sequence is paused while its prefix is looked up. If the disk has more of it than memory, the
/// scheduler gives it blocks to restore, which are read in and published. What steps publish goes to the
/// DiskWriter. Other threads do the I/O, and blocks move in small copies that the rank takes as turns.
class DiskCache {
 public:
  using SequenceId = scheduler::SequenceId;

  /// `unhashed` are the files of any weights that the model's digest does not cover.
  DiskCache(const cache::DiskOptions& options, const checkpoint::ShardStamps& unhashed,
            const BlockCopier& copier, scheduler::Scheduler& scheduler, const std::function<void()>& wake);

  /// After Scheduler::add.
  void add(SequenceId id, const std::string& model_digest, cache::Prefix prompt, int reusable,
           int preamble_tokens);
  /// After Scheduler::finish.
  void record_step(const scheduler::Scheduler::ScheduledTokens& slice, cache::Prefix prefix);
  /// After a step with a bad result: removes all entries of the sequence's prefix.
  void invalidate(SequenceId id);
  /// Before Scheduler::remove.
  void remove(SequenceId id);

  /// Between turns: takes what the disk has done, and gives it more. Returns whether anything changed.
  bool advance(double now);
  /// Right after that: a copy, which must be over before the next call of any method.
  std::optional<EntryCopy> take_copy();

  bool has_unsaved_entries() const { return writer_.has_unsaved_entries(); }
  std::int64_t take_restored_tokens() { return std::exchange(restored_tokens_, 0); }

 private:
  /// What the disk has of a sequence, or will have. A restore finds out if that is wrong.
  struct Stored {
    std::vector<cache::Digest> names;  // of all its full pages, stored or not
    int pages = 0;
    std::set<int> snapshots;  // each as the number of pages before it
  };
  struct Sequence {
    std::string scope;
    int reusable = 0;
    int pages_in_memory = 0;  // when it came
    int recorded_pages = 0;
    Stored stored;
  };
  /// One block of the restore under way.
  struct Read {
    cache::Block block;
    int page = 0;  // its place in the sequence
    std::future<std::optional<DiskEntry>> result;
    std::optional<DiskEntry> entry;
  };

  Stored look_up(const std::string& scope, cache::Prefix prompt, std::array<int, 2> resumptions) const;
  int restorable_pages(const Stored& stored, int max_tokens) const;
  void tell_scheduler(SequenceId id);
  void save_snapshot(Stored& stored, const cache::SequenceBlocks& blocks, int index);
  bool finish_lookups();
  void plan_reads(SequenceId id);
  bool advance_restore(SequenceId id);
  void read_ahead(const Stored& stored);
  void abandon_restore(SequenceId id);

  const BlockCopier& copier_;
  scheduler::Scheduler& scheduler_;
  const int page_tokens_;
  const bool has_state_;
  const std::string format_;  // the build and the entries' layout
  cache::DiskStore store_;
  std::map<SequenceId, Sequence> sequences_;
  std::deque<std::pair<SequenceId, std::future<Stored>>> lookups_;
  std::uint64_t restore_number_ = 0;
  std::deque<Read> reads_;
  std::int64_t restored_tokens_ = 0;
  bool is_stalled_ = false;
  DiskWriter writer_;
  IoThread reader_;
};

}  // namespace cleave::ranks
