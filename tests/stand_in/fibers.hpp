#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

// A block's threads, as fibers. One runs until it has to wait, and those that have waited least go first, in
// a seeded order. So a warp gets as far ahead of the others as its barriers let it.
namespace stand_in {

constexpr int kWarpLanes = 32;
constexpr int kMaxThreads = 512;

struct Position {
  int block = 0;
  int thread = 0;
};

/// Of the fiber that is running.
inline Position position;

struct ThreadState {
  bool has_awaited = false;                           // the kernels before its own
  std::vector<std::pair<void*, const void*>> copies;  // that are under way
};

inline std::array<ThreadState, kMaxThreads> thread_states;
inline ThreadState& own_state() { return thread_states[position.thread]; }

/// Fails if threads wait for others that have ended, or that wait elsewhere.
void run_block(int block, int threads, const std::function<void()>& body);
void meet_block();

constexpr std::size_t kMaxBroughtBytes = 48;
/// Room for what each lane brings to the warp's next meeting.
void* next_meeting_table();
void meet_lanes();

/// Returns what each lane has brought, which holds until the next meeting but one.
template <typename T>
std::span<const T, kWarpLanes> meet_warp(const T& brought) {
  static_assert(sizeof(T) <= kMaxBroughtBytes);
  T* const table = static_cast<T*>(next_meeting_table());
  table[position.thread % kWarpLanes] = brought;
  meet_lanes();
  return std::span<const T, kWarpLanes>(table, kWarpLanes);
}

}  // namespace stand_in
