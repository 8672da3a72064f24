#include "fibers.hpp"

#include <array>
#include <span>
#include <utility>

#include <boost/context/fiber.hpp>

#include "base/arithmetic.hpp"
#include "stand_in.hpp"

namespace stand_in {
namespace {

struct Warp {
  int waiting = 0;
  int meetings = 0;
  alignas(16) std::array<std::array<std::byte, kWarpLanes * kMaxBroughtBytes>, 2> brought{};
};

using boost::context::fiber;

struct Scheduler {
  static constexpr int kHome = kMaxThreads;  // the caller's own stack

  std::array<fiber, kMaxThreads + 1> fibers;  // which never end, as making one is slow
  int previous = kHome;
  const std::function<void()>* body = nullptr;
  int threads = 0;
  int ended = 0;
  int waiting_in_block = 0;
  std::array<Warp, kMaxThreads / kWarpLanes> warps;
  std::array<int, kMaxThreads> ready{};
  int ready_count = 0;
  std::uint64_t draws = 0;

  Scheduler() {
    for (fiber& each : std::span(fibers).first(kMaxThreads))
      each = fiber([this](fiber&& left) -> fiber { live(std::move(left)); });
  }

  [[noreturn]] void live(fiber&& left) {
    for (fibers[previous] = std::move(left);; leave()) {
      (*body)();
      ++ended;
    }
  }

  /// For a thread that is ready, or if there is none, for home.
  void leave() {
    previous = std::exchange(position.thread, ready_count > 0 ? ready[--ready_count] : kHome);
    if (position.thread == previous) return;
    fiber left = std::move(fibers[position.thread]).resume();
    fibers[previous] = std::move(left);
  }

  /// `count` is a power of two.
  void wake(int first, int count) {
    const std::uint64_t bits = cleave::random_bits(1, draws++);
    for (int index = 0; index < count; ++index)
      ready[ready_count++] = first + static_cast<int>((index * (bits >> 32 | 1) + bits) & (count - 1));
  }
};

Scheduler* scheduler = nullptr;

}  // namespace

void run_block(int block, int threads, const std::function<void()>& body) {
  require(threads >= kWarpLanes && kMaxThreads % threads == 0, "a block of a size that it knows");
  if (scheduler == nullptr) scheduler = new Scheduler;
  scheduler->body = &body;
  scheduler->threads = threads;
  scheduler->ended = 0;
  position = {block, Scheduler::kHome};
  scheduler->wake(0, threads);
  scheduler->leave();
  require(scheduler->ended == threads, "that all threads reach each barrier");
}

void meet_block() {
  if (++scheduler->waiting_in_block == scheduler->threads)
    scheduler->wake(0, std::exchange(scheduler->waiting_in_block, 0));
  scheduler->leave();
}

void* next_meeting_table() {
  Warp& warp = scheduler->warps[position.thread / kWarpLanes];
  return warp.brought[warp.meetings].data();
}

void meet_lanes() {
  const int lane = position.thread % kWarpLanes;
  Warp& warp = scheduler->warps[position.thread / kWarpLanes];
  if (++warp.waiting == kWarpLanes) {
    warp.meetings ^= 1;
    scheduler->wake(position.thread - lane, std::exchange(warp.waiting, 0));
  }
  scheduler->leave();
}

}  // namespace stand_in
