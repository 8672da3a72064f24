#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <string_view>

namespace cleave::http {

/// A string in pieces. A long response is put together without being copied, and is freed as it is sent.
class Cord {
 public:
  Cord() = default;
  Cord(std::string bytes);
  Cord(const char* bytes) : Cord(std::string(bytes)) {}

  Cord& operator+=(std::string_view bytes);
  /// Leaves `other` empty.
  void splice(Cord& other);
  /// Removes the first piece of a cord that is not empty.
  std::string pop_front();

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  std::list<std::string> pieces_;
  std::size_t size_ = 0;
};

}  // namespace cleave::http
