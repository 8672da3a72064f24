// dequantize_driver GGML_TYPE ROWS COLS FIRST_COL COUNT reads a tensor's bytes, and writes some of its
// columns as float32.

#include <cstdio>
#include <cstring>
#include <iostream>
#include <iterator>
#include <string>

#include "base/error.hpp"
#include "checkpoint/gguf/block_decoders.hpp"

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const auto number = [&](int index) { return std::stoi(argv[index]); };
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  const auto read = [&](std::int64_t first, std::span<std::byte> out) {
    std::memcpy(out.data(), &bytes[first], out.size());
  };
  try {
    const std::vector<float> values =
        cleave::checkpoint::decode_matrix(number(1), number(2), number(3), read, "the tensor")
            .slice_cols(number(4), number(5))
            .read_all();
    std::fwrite(values.data(), sizeof(float), values.size(), stdout);
  } catch (const cleave::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
