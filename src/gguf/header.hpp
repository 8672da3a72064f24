#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "gguf/metadata.hpp"
#include "gguf/tensor_type.hpp"

/// GGUF, llama.cpp's file format: a header of metadata and tensor descriptions, and then the tensors' bytes.
namespace cleave::gguf {

constexpr std::string_view kMagic = "GGUF";

// The limits on one file. A header with a vocabulary of 250,000 tokens has about 10 MB.
constexpr std::int64_t kMaxHeaderBytes = std::int64_t{256} << 20;
constexpr std::int64_t kMaxKeys = 1 << 16;
constexpr std::int64_t kMaxTensors = 1 << 18;
constexpr std::int64_t kMaxArrayLength = 1 << 24;
constexpr std::int64_t kMaxDimensions = 4;
constexpr std::int64_t kMaxAlignment = 1 << 30;
/// Bounds a tensor's count of values and its offset, so that no size can overflow.
constexpr std::int64_t kMaxExtent = std::int64_t{1} << 48;

struct TensorInfo {
  std::string name;
  const TensorType* type = nullptr;  // always a supported one
  std::vector<std::int64_t> shape;   // outermost first, as in PyTorch: the reverse of the file's order
  std::int64_t offset = 0;           // from the start of the file
  std::int64_t bytes = 0;
  std::shared_ptr<const InputFile> file;  // set by FileSet

  std::int64_t row_bytes() const { return shape.back() / type->block_values * type->block_bytes; }
};

struct Header {
  Metadata metadata;
  std::vector<TensorInfo> tensors;  // by offset; none overlap
  std::int64_t bytes = 0;           // of the header itself, without the padding after it
};

/// A file, here or on the hub.
struct ByteSource {
  std::string name;
  std::int64_t size = 0;
  /// Fills all of `out`. Each call starts where the last one ended.
  std::function<void(std::int64_t offset, std::span<std::byte> out)> read;
};

/// Reads and checks a header, of version 2 or 3. The tensors' bytes need not follow it. A tensor of an
/// unsupported type is an error.
Header read_header(const ByteSource& source);

}  // namespace cleave::gguf
