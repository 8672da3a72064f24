#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "base/file.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/read_hasher.hpp"

namespace cleave::checkpoint {

class TensorSupply;

/// A tensor's place in a safetensors or GGUF file. Values are read, not mapped: a file that shrinks is then
/// an error and not a signal, and weights are never resident twice.
struct TensorEntry {
  std::shared_ptr<const InputFile> file;
  std::string name;
  std::string dtype_name;
  Shape shape;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  std::shared_ptr<ReadHasher> hasher;    // unless null, sees all that is read through the entry
  std::shared_ptr<TensorSupply> supply;  // unless null, has the bytes, and `file` only the header

  /// From this byte of the tensor on.
  void read_bytes(std::int64_t first_byte, std::span<std::byte> out) const;
  /// Widens values from the `first` on. For any type but U8. No scale is applied.
  void read(std::int64_t first, std::span<float> out) const;
  /// Those values, unread. Integers become float32.
  StoredMatrix matrix(std::int64_t rows, std::int64_t cols) const;
  /// Hashes the type, the shape, and some bytes from the start, the middle and the end.
  std::uint64_t digest() const;
  /// Hashes the type and every byte of one matrix. Reads those that have not been read yet.
  std::uint64_t hash(std::int64_t matrix) const;

  /// A copy for a DiskTable: nothing that is read through it is hashed, and all of it is on this machine.
  TensorEntry as_disk_table() const;
  /// Starts a row of such a table on its way to the page cache.
  void prefetch_row(std::int64_t row) const;

  /// Sets `hasher`, once the shape and the size are known.
  void start_hashing();

  void check_type(std::initializer_list<std::string_view> known) const;
  void check_shape(const Shape& implied) const;
  /// "<name> in <file> <complaint>".
  Error error(std::string_view complaint) const;
};

using TensorEntries = std::map<std::string, TensorEntry>;

/// Reads a file's header, and checks that its tensors fill the file exactly, unless it `may_end_early`.
TensorEntries read_safetensors_header(const std::filesystem::path& path, bool may_end_early = false);

}  // namespace cleave::checkpoint
