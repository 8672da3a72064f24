#include "ranks/disk_cache.hpp"

#include <algorithm>

#include "base/file.hpp"
#include "base/log.hpp"
#include "base/sha256.hpp"
#include "protocol/settings.hpp"
#include "ranks/cache_size.hpp"

namespace cleave::ranks {
namespace {

/// Another build may give other bits, or lay a page out otherwise.
std::string digest_of_this_program() {
  const InputFile program("/proc/self/exe");
  std::string bytes(program.size(), 0);
  program.read_at(0, std::as_writable_bytes(std::span(bytes)));
  return sha256(bytes);
}

cache::Digest snapshot_name(const cache::Digest& page) { return sha256(page); }

}  // namespace

DiskCache::DiskCache(const cache::DiskOptions& options, const checkpoint::ShardStamps& unhashed,
                     const BlockCopier& copier, scheduler::Scheduler& scheduler,
                     const std::function<void()>& wake)
    : copier_(copier),
      scheduler_(scheduler),
      page_tokens_(scheduler.cache().page_tokens()),
      has_state_(scheduler.cache().has_recurrent_state()),
      format_(digest_of_this_program() + sha256(protocol::encode(unhashed)) + copier.describe_entries()),
      store_(options),
      writer_(store_, copier, scheduler.cache(), wake),
      reader_(wake) {}

void DiskCache::add(SequenceId id, const std::string& model_digest, cache::Prefix prompt, int reusable,
                    int preamble_tokens) {
  const auto in_memory = static_cast<int>(scheduler_.cache().pages().find(prompt).size());
  const Sequence& sequence = sequences_[id] = {model_digest + format_, reusable, in_memory};
  if (std::ssize(prompt.tokens) < page_tokens_ || is_stalled_) return;
  scheduler_.set_paused(id, true);
  lookups_.emplace_back(
      id, reader_.post([this, scope = sequence.scope, cache_namespace = std::string(prompt.cache_namespace),
                        tokens = std::vector(prompt.tokens.begin(), prompt.tokens.end()),
                        resumptions = std::array{reusable, preamble_tokens}] {
        return look_up(scope, {cache_namespace, tokens}, resumptions);
      }));
}

/// On the reader's thread. It also runs for a prefix that memory has, to keep that from being evicted on
/// disk.
DiskCache::Stored DiskCache::look_up(const std::string& scope, cache::Prefix prompt,
                                     std::array<int, 2> resumptions) const {
  Stored stored;
  cache::extend_digests(stored.names, scope, prompt, page_tokens_);
  stored.pages = store_.use(stored.names);
  for (int index = 0; has_state_ && index < stored.pages; ++index) {
    if (store_.contains(snapshot_name(stored.names[index]))) stored.snapshots.insert(index + 1);
  }
  for (const int position : resumptions) {
    if (const int pages = restorable_pages(stored, position); has_state_ && pages > 0)
      store_.use_after(snapshot_name(stored.names[pages - 1]), stored.names[pages - 1]);
  }
  return stored;
}

int DiskCache::restorable_pages(const Stored& stored, int max_tokens) const {
  const int pages = std::min(stored.pages, max_tokens / page_tokens_);
  if (!has_state_) return pages;
  const auto beyond = stored.snapshots.upper_bound(pages);
  return beyond == stored.snapshots.begin() ? 0 : *std::prev(beyond);
}

void DiskCache::tell_scheduler(SequenceId id) {
  const Sequence& sequence = sequences_.at(id);
  scheduler_.set_restorable(id, restorable_pages(sequence.stored, sequence.reusable) * page_tokens_);
}

void DiskCache::record_step(const scheduler::Scheduler::ScheduledTokens& slice, cache::Prefix prefix) {
  const cache::SequenceBlocks& blocks = *slice.blocks;
  Sequence& sequence = sequences_.at(slice.id);
  Stored& stored = sequence.stored;
  if (sequence.recorded_pages >= blocks.published_pages) return;
  cache::extend_digests(stored.names, sequence.scope, prefix, page_tokens_);
  for (int index = sequence.recorded_pages; index < blocks.published_pages; ++index) {
    // With a drafter, a page that the last step ended on is published only by this one.
    const bool is_own = (index + 1) * page_tokens_ >= slice.first_position;
    // If it is neither, another sequence has computed it since the lookup, and saves it.
    if (!is_own && index >= sequence.pages_in_memory) continue;
    if (index >= stored.pages) {
      writer_.save(stored.names[index], index > 0 ? stored.names[index - 1] : "", blocks.pages[index],
                   /*is_state=*/false);
    }
    if (blocks.pages[index] != blocks.rolling_page) save_snapshot(stored, blocks, index);
  }
  sequence.recorded_pages = blocks.published_pages;
  stored.pages = std::max(stored.pages, blocks.published_pages);
  // For after a preemption.
  sequence.reusable =
      std::max(sequence.reusable, std::min(blocks.computed, static_cast<int>(prefix.tokens.size()) - 1));
  tell_scheduler(slice.id);
}

void DiskCache::save_snapshot(Stored& stored, const cache::SequenceBlocks& blocks, int index) {
  const int page = blocks.pages[index];
  if (scheduler_.cache().states().find(page) && stored.snapshots.insert(index + 1).second)
    writer_.save(snapshot_name(stored.names[index]), stored.names[index], page, /*is_state=*/true);
}

void DiskCache::invalidate(SequenceId id) {
  std::set<cache::Digest> names;
  for (const cache::Digest& page : sequences_.at(id).stored.names) names.insert({page, snapshot_name(page)});
  // Both threads do it: the reader ahead of the next lookup, and the writer after the writes under way.
  reader_.post([this, names] { store_.remove(names); });
  writer_.remove(std::move(names));
  sequences_.erase(id);
}

// A rolling snapshot is replaced at every page, so only the last is worth writing.
void DiskCache::remove(SequenceId id) {
  auto removed = sequences_.extract(id);
  const cache::SequenceBlocks& blocks = scheduler_.blocks(id);
  if (removed.empty() || !blocks.rolling_page) return;
  const auto index = std::ranges::find(blocks.pages, *blocks.rolling_page) - blocks.pages.begin();
  save_snapshot(removed.mapped().stored, blocks, static_cast<int>(index));
}

bool DiskCache::advance(double now) {
  if (!std::exchange(is_stalled_, reader_.is_stalled(now)) && is_stalled_)
    log::warning("the disk of --prefix-cache-dir does not answer, so prompts are computed until it does");
  bool has_progressed = writer_.advance(now);
  has_progressed |= finish_lookups();
  const std::optional<scheduler::Scheduler::Restore> restore = scheduler_.restore();
  if (!restore || restore->number != restore_number_) reads_.clear();
  if (!restore) return has_progressed;
  if (std::exchange(restore_number_, restore->number) != restore->number) plan_reads(restore->id);
  return advance_restore(restore->id) || has_progressed;
}

bool DiskCache::finish_lookups() {
  const std::size_t before = lookups_.size();
  for (; !lookups_.empty() && (is_stalled_ || is_ready(lookups_.front().second)); lookups_.pop_front()) {
    auto& [id, result] = lookups_.front();
    if (!sequences_.contains(id)) continue;
    if (!is_stalled_) sequences_.at(id).stored = result.get();
    tell_scheduler(id);
    scheduler_.set_paused(id, false);
  }
  return lookups_.size() < before;
}

void DiskCache::plan_reads(SequenceId id) {
  const cache::SequenceBlocks& blocks = scheduler_.blocks(id);
  const int pages = blocks.computed / page_tokens_;
  for (int page = blocks.published_pages; page < pages; ++page)
    reads_.push_back({{.index = blocks.pages[page]}, page});
  if (blocks.state_slot) reads_.push_back({{.is_state = true, .index = *blocks.state_slot}, pages - 1});
}

bool DiskCache::advance_restore(SequenceId id) {
  if (const Read& done = reads_.front(); done.entry && done.entry->is_copied()) {
    restored_tokens_ += done.block.is_state ? 0 : page_tokens_;
    if (reads_.size() == 1) scheduler_.end_restore(id, done.page + 1, has_state_);
    reads_.pop_front();
    if (reads_.empty()) return true;
  }
  if (!is_stalled_) read_ahead(sequences_.at(id).stored);
  Read& first = reads_.front();
  if (is_ready(first.result)) {
    first.entry = first.result.get();
  } else if (!is_stalled_) {
    return false;
  }
  if (!first.entry) abandon_restore(id);
  return true;
}

void DiskCache::read_ahead(const Stored& stored) {
  std::int64_t bytes = 0;
  for (auto read = reads_.begin(); read != reads_.end() && bytes < kDiskWindowBytes; ++read) {
    const bool is_state = read->block.is_state;
    bytes += copier_.entry_bytes(is_state);
    if (read->entry || read->result.valid()) continue;
    const cache::Digest& page = stored.names[read->page];
    read->result = reader_.post([this, is_state, name = is_state ? snapshot_name(page) : page] {
      std::optional<DiskEntry> entry = copier_.make_entry(is_state);
      if (!store_.read(name, entry->bytes())) entry.reset();
      return entry;
    });
  }
}

/// The sequence may then be restored up to an earlier point. It saves the missing entry once it has computed
/// it.
void DiskCache::abandon_restore(SequenceId id) {
  const bool is_state = reads_.front().block.is_state;
  const int pages = reads_.front().page + (is_state ? 1 : 0);
  reads_.clear();
  scheduler_.end_restore(id, pages, /*with_state=*/false);
  Sequence& sequence = sequences_.at(id);
  if (is_state) {
    sequence.stored.snapshots.erase(pages);
  } else {
    sequence.stored.pages = pages;
  }
  sequence.recorded_pages = 0;
  tell_scheduler(id);
}

std::optional<EntryCopy> DiskCache::take_copy() {
  if (reads_.empty()) return writer_.take_copy();
  Read& first = reads_.front();
  return first.entry ? first.entry->next_copy(first.block, /*is_restore=*/true) : writer_.take_copy();
}

}  // namespace cleave::ranks
