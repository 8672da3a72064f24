#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/file.hpp"
#include "checkpoint/checkpoint.hpp"

namespace cleave {

/// A tensor's place in a safetensors file. Values are read, not mapped: a file that shrinks is then an error
/// and not a signal, and weights are never resident twice.
struct TensorEntry {
  std::shared_ptr<const InputFile> file;
  std::string dtype_name;
  std::optional<DType> dtype;  // unless it is one that we cannot read
  Shape shape;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  void read(std::int64_t first, std::span<float> out) const;
};

/// Reads a file's header, and checks that every tensor lies inside the file.
std::map<std::string, TensorEntry> read_safetensors_header(const std::filesystem::path& path);

}  // namespace cleave
