#include "text/jinja/limits.hpp"

#include "base/error.hpp"

namespace cleave::jinja {

void check_byte_count(std::size_t bytes) {
  if (bytes > kMaxValueBytes) throw Error("a value grows beyond {} MiB", kMaxValueBytes >> 20);
}

void check_item_count(std::size_t count) {
  if (count > kMaxItems) throw Error("a list grows beyond {} items", kMaxItems);
}

void append_checked(std::string& text, std::string_view piece) {
  check_byte_count(text.size() + piece.size());
  text += piece;
}

}  // namespace cleave::jinja
