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

struct DeathWatch::Vigil {
  Mapping memory;
  Wakeup bell;
  std::atomic<bool> has_died = false;
  std::atomic<bool> is_over = false;

  pthread_mutex_t* mutex() const { return reinterpret_cast<pthread_mutex_t*>(memory.get()); }

  /// An emulator may never release the mutex, so the wait has an end.
  void keep() {
    for (int outcome = ETIMEDOUT; outcome == ETIMEDOUT && !is_over;) {
      const timespec deadline{.tv_sec = std::time(nullptr) + 2};
      outcome = ::pthread_mutex_timedlock(mutex(), &deadline);
      if (outcome == EOWNERDEAD) tell_sanitizer_of_lock(mutex());
      if (outcome == 0 || outcome == EOWNERDEAD) ::pthread_mutex_unlock(mutex());
      has_died = outcome == EOWNERDEAD;
    }
    if (has_died) bell.signal();
  }
};

DeathWatch::DeathWatch()
    : token_(::memfd_create("cleave-life", MFD_CLOEXEC)), vigil_(std::make_shared<Vigil>()) {
  if (!token_.is_open() || ::ftruncate(token(), sizeof(pthread_mutex_t)) != 0)
    throw Error("cannot make shared memory for a rank: {}", errno_text());
  vigil_->memory = map_shared(sizeof(pthread_mutex_t), token());
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  // Without such mutexes, the socket tells of the death.
  has_begun_ = ::pthread_mutex_init(vigil_->mutex(), &attributes) != 0;
  ::pthread_mutexattr_destroy(&attributes);
}

DeathWatch::~DeathWatch() { vigil_->is_over = true; }

void DeathWatch::submit(const FileDescriptor& token) {
  // Mapped and locked for life.
  void* memory =
      ::mmap(nullptr, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, MAP_SHARED, token.number(), 0);
  if (memory != MAP_FAILED) ::pthread_mutex_lock(static_cast<pthread_mutex_t*>(memory));
}

void DeathWatch::begin() {
  if (!std::exchange(has_begun_, true)) std::thread([vigil = vigil_] { vigil->keep(); }).detach();
}

int DeathWatch::descriptor() const { return vigil_->bell.descriptor(); }

bool DeathWatch::take_death() {
  if (!vigil_->has_died) return false;
  vigil_->bell.clear();
  return !std::exchange(has_told_, true);
}

}  // namespace cleave::host
