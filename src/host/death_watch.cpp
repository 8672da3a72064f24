#include "host/death_watch.hpp"

#include <atomic>
#include <cerrno>
#include <ctime>
#include <thread>
#include <utility>

#include <pthread.h>
#include <sys/mman.h>

#include "base/mapping.hpp"
#include "base/wakeup.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace cleave::host {
namespace {

/// ThreadSanitizer takes a timed lock that ends in EOWNERDEAD for one that failed.
void tell_sanitizer_of_lock([[maybe_unused]] pthread_mutex_t* mutex) {
#ifdef __SANITIZE_THREAD__
  __tsan_mutex_pre_lock(mutex, __tsan_mutex_try_lock);
  __tsan_mutex_post_lock(mutex, __tsan_mutex_try_lock, 0);
#endif
}

}  // namespace

/// Shared with the waiting thread, which is detached and may outlive the DeathWatch.
struct DeathWatch::State {
  Mapping memory;
  Wakeup wakeup;
  std::atomic<bool> has_died = false;
  std::atomic<bool> is_cancelled = false;

  pthread_mutex_t* mutex() const { return reinterpret_cast<pthread_mutex_t*>(memory.get()); }

  /// The wait is timed, and can be cancelled, as an emulator may never release the mutex.
  void wait_for_death() {
    for (int outcome = ETIMEDOUT; outcome == ETIMEDOUT && !is_cancelled;) {
      const timespec deadline{.tv_sec = std::time(nullptr) + 2};
      outcome = ::pthread_mutex_timedlock(mutex(), &deadline);
      if (outcome == EOWNERDEAD) tell_sanitizer_of_lock(mutex());
      if (outcome == 0 || outcome == EOWNERDEAD) ::pthread_mutex_unlock(mutex());
      has_died = outcome == EOWNERDEAD;
    }
    if (has_died) wakeup.signal();
  }
};

DeathWatch::DeathWatch()
    : mutex_file_(::memfd_create("cleave-life", MFD_CLOEXEC)), state_(std::make_shared<State>()) {
  if (!mutex_file_.is_open() || ::ftruncate(mutex_file(), sizeof(pthread_mutex_t)) != 0)
    throw Error("cannot make shared memory for a rank: {}", errno_text());
  state_->memory = map_shared(sizeof(pthread_mutex_t), mutex_file());
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  // Without robust mutexes no thread starts, and the closing of the socket reports the death.
  needs_thread_ = ::pthread_mutex_init(state_->mutex(), &attributes) == 0;
  ::pthread_mutexattr_destroy(&attributes);
}

DeathWatch::~DeathWatch() { state_->is_cancelled = true; }

void DeathWatch::lock_in_child(const FileDescriptor& mutex_file) {
  // Never unmapped or unlocked.
  void* memory =
      ::mmap(nullptr, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, MAP_SHARED, mutex_file.number(), 0);
  if (memory != MAP_FAILED) ::pthread_mutex_lock(static_cast<pthread_mutex_t*>(memory));
}

void DeathWatch::start() {
  if (std::exchange(needs_thread_, false))
    std::thread([state = state_] { state->wait_for_death(); }).detach();
}

int DeathWatch::descriptor() const { return state_->wakeup.descriptor(); }

bool DeathWatch::take_death() {
  if (!state_->has_died) return false;
  state_->wakeup.clear();
  return !std::exchange(is_reported_, true);
}

}  // namespace cleave::host
