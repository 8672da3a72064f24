#include "server/http/cord.hpp"

#include <utility>

namespace cleave::http {
namespace {

constexpr std::size_t kPieceBytes = 32 << 10;

}  // namespace

Cord::Cord(std::string bytes) : size_(bytes.size()) {
  if (!bytes.empty()) pieces_.push_back(std::move(bytes));
}

Cord& Cord::operator+=(std::string_view bytes) {
  if (bytes.empty()) return *this;
  if (pieces_.empty()) {
    pieces_.emplace_back();
  } else if (pieces_.back().size() + bytes.size() > kPieceBytes) {
    pieces_.back().shrink_to_fit();
    pieces_.emplace_back();
  }
  pieces_.back() += bytes;
  size_ += bytes.size();
  return *this;
}

void Cord::splice(Cord& other) {
  if (other.size_ < kPieceBytes) {  // small pieces would each cost a write to the socket
    while (!other.empty()) *this += other.pop_front();
    return;
  }
  pieces_.splice(pieces_.end(), other.pieces_);
  size_ += std::exchange(other.size_, 0);
}

std::string Cord::pop_front() {
  std::string piece = std::move(pieces_.front());
  pieces_.pop_front();
  size_ -= piece.size();
  return piece;
}

}  // namespace cleave::http
