#include "ranks/disk_writer.hpp"

#include <bit>

#include "base/log.hpp"
#include "ranks/cache_size.hpp"

namespace cleave::ranks {

DiskWriter::DiskWriter(cache::DiskStore& store, const BlockCopier& copier, const cache::CacheManager& cache,
                       std::function<void()> wake)
    : store_(store), copier_(copier), cache_(cache), thread_(std::move(wake)) {
  writes_.push_back({thread_.post([this] { store_.open(); })});
}

void DiskWriter::save(const cache::Digest& name, const cache::Digest& parent, int page, bool is_state) {
  constexpr std::size_t kMaxBacklog = 1 << 16;
  if (backlog_.size() < kMaxBacklog && unsaved_.insert(name).second)
    backlog_.push_back({name, parent, page, cache_.pages().generation(page), is_state});
}

void DiskWriter::remove(std::set<cache::Digest> names) {
  entry_.reset();  // if its block stays in the backlog, that is copied again
  std::erase_if(backlog_, [&](const Save& save) { return names.contains(save.name); });
  std::erase_if(unsaved_, [&](const cache::Digest& name) { return names.contains(name); });
  writes_.push_back({thread_.post([this, names = std::move(names)] { store_.remove(names); })});
}

bool DiskWriter::advance(double now) {
  const bool was_stalled = std::exchange(is_stalled_, thread_.is_stalled(now));
  if (is_stalled_ && !was_stalled)
    log::warning("a write to --prefix-cache-dir does not end, and the server would now stop without it");
  bool has_progressed = was_stalled != is_stalled_;
  if (entry_ && entry_->is_copied()) {
    const Save& save = backlog_.front();
    const std::int64_t bytes = std::ssize(entry_->bytes());
    auto job = [this, save, entry = std::move(*entry_)]() mutable {
      const DiskEntry freed_by_this_thread = std::move(entry);
      store_.write(save.name, save.parent, freed_by_this_thread.bytes());
    };
    writes_.push_back({thread_.post(std::move(job)), save.name, bytes});
    writing_bytes_ += bytes;
    backlog_.pop_front();
    entry_.reset();
  }
  for (; !writes_.empty() && is_ready(writes_.front().done); writes_.pop_front()) {
    finish(writes_.front());
    has_progressed = true;
  }
  for (; !backlog_.empty() && !block_of(backlog_.front()); backlog_.pop_front()) {
    unsaved_.erase(backlog_.front().name);
    entry_.reset();
    has_progressed = true;
  }
  return has_progressed;
}

void DiskWriter::finish(Write& write) {
  unsaved_.erase(write.name);
  writing_bytes_ -= write.bytes;
  try {
    write.done.get();
  } catch (const std::exception& error) {
    // Each time that the count doubles, so that a full disk does not fill the log.
    if (std::has_single_bit(++failures_))
      log::warning("the prefix cache is not all on disk ({} failures so far): {}", failures_, error.what());
  }
}

std::optional<cache::Block> DiskWriter::block_of(const Save& save) const {
  if (cache_.pages().generation(save.page) != save.generation) return std::nullopt;
  const std::optional<int> index = save.is_state ? cache_.states().find(save.page) : save.page;
  return index ? std::optional(cache::Block{save.is_state, *index}) : std::nullopt;
}

std::optional<EntryCopy> DiskWriter::take_copy() {
  if (backlog_.empty() || writing_bytes_ >= kDiskWindowBytes) return std::nullopt;
  const std::optional<cache::Block> block = block_of(backlog_.front());
  if (!block) return std::nullopt;
  if (!entry_) entry_ = copier_.make_entry(block->is_state);
  return entry_->next_copy(*block, /*is_restore=*/false);
}

}  // namespace cleave::ranks
