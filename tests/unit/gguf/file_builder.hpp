#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.hpp"
#include "gguf/metadata.hpp"

namespace cleave::gguf {

/// Spells a GGUF file, and checks nothing, so that it can spell a broken one.
class FileBuilder {
 public:
  template <typename Number>
  static std::string bytes_of(Number value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  static std::string string(std::string_view text) {
    return bytes_of<std::uint64_t>(text.size()).append(text);
  }

  FileBuilder& key(std::string_view name, ValueType type, const std::string& value) {
    ++key_count_;
    keys_ += string(name) + bytes_of(type) + value;
    return *this;
  }
  FileBuilder& text(std::string_view name, std::string_view value) {
    return key(name, ValueType::string, string(value));
  }
  FileBuilder& integer(std::string_view name, std::int32_t value) {
    return key(name, ValueType::i32, bytes_of(value));
  }
  FileBuilder& array(std::string_view name, ValueType type, std::uint64_t count,
                     const std::string& elements) {
    return key(name, ValueType::array, bytes_of(type) + bytes_of(count) + elements);
  }
  FileBuilder& texts(std::string_view name, const std::vector<std::string_view>& values) {
    std::string elements;
    for (const std::string_view value : values) elements += string(value);
    return array(name, ValueType::string, values.size(), elements);
  }
  template <typename Number>
  FileBuilder& numbers(std::string_view name, ValueType type, const std::vector<Number>& values) {
    std::string elements;
    for (const Number value : values) elements += bytes_of(value);
    return array(name, type, values.size(), elements);
  }

  /// `extents` are innermost first.
  FileBuilder& tensor(std::string_view name, const std::vector<std::uint64_t>& extents, std::uint32_t type,
                      std::uint64_t offset) {
    ++tensor_count_;
    tensors_ += string(name) + bytes_of<std::uint32_t>(extents.size());
    for (const std::uint64_t extent : extents) tensors_ += bytes_of(extent);
    tensors_ += bytes_of(type) + bytes_of(offset);
    return *this;
  }

  std::string header(std::uint32_t version = 3) const {
    return "GGUF" + bytes_of(version) + bytes_of(tensor_count_) + bytes_of(key_count_) + keys_ + tensors_;
  }
  std::string file(std::size_t data_bytes) const {
    std::string bytes = header();
    bytes.resize(round_up(bytes.size(), 32) + data_bytes);
    return bytes;
  }

 private:
  std::uint64_t key_count_ = 0;
  std::uint64_t tensor_count_ = 0;
  std::string keys_;
  std::string tensors_;
};

}  // namespace cleave::gguf
