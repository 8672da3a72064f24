#include "base/mapping.hpp"

#include <algorithm>

#include <sys/mman.h>
#include <unistd.h>

#include "base/arithmetic.hpp"
#include "base/byte_size.hpp"
#include "base/error.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace cleave::inline base {
namespace {

Mapping map(std::int64_t bytes, int flags, int descriptor) {
  const std::size_t size = std::max<std::int64_t>(bytes, 1);
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (address == MAP_FAILED) {
    const std::string cause = errno_text();
    throw Error("not enough memory: the system refused another {} ({}); free some, or raise `ulimit -v`",
                format_byte_size(bytes), cause);
  }
  return {static_cast<std::byte*>(address), [size](std::byte* start) { ::munmap(start, size); }};
}

/// AddressSanitizer detects overruns only on the heap, and tensors live in mappings, so add a poisoned guard.
Mapping map_guarded(std::int64_t bytes, int flags) {
#ifdef __SANITIZE_ADDRESS__
  constexpr std::int64_t kGuardBytes = 4096;
  const Mapping whole = map(bytes + kGuardBytes, flags, -1);
  ASAN_POISON_MEMORY_REGION(whole.get() + bytes, kGuardBytes);
  return {whole.get(),
          [whole, bytes](std::byte* start) { ASAN_UNPOISON_MEMORY_REGION(start + bytes, kGuardBytes); }};
#else
  return map(bytes, flags, -1);
#endif
}

}  // namespace

Mapping map_private(std::int64_t bytes) {
  Mapping memory = map_guarded(bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
  ::madvise(memory.get(), bytes, MADV_HUGEPAGE);  // only advice: small pages work too
  return memory;
}

Mapping map_shared(std::int64_t bytes, int descriptor) {
  return map(bytes, descriptor < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED, descriptor);
}

Mapping part_of(Mapping whole, std::int64_t offset, std::int64_t bytes) {
  std::byte* const start = whole.get() + offset;
  return {start, [whole = std::move(whole), offset, bytes](std::byte* /*start*/) {
            const std::int64_t page_bytes = ::sysconf(_SC_PAGESIZE);
            const std::int64_t first = round_up(offset, page_bytes);
            const std::int64_t end = (offset + bytes) / page_bytes * page_bytes;
            if (first < end) ::madvise(whole.get() + first, end - first, MADV_DONTNEED);
          }};
}

}  // namespace cleave::inline base
