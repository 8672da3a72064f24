#include "bench/replay/trace_file.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include <fcntl.h>
#include <iconv.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"

namespace cleave::replay {
namespace {

std::string read_bytes(const std::string& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) throw Error("cannot open {}: {}", path, errno_text());
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  for (ssize_t count = 0; (count = ::read(file.number(), buffer.data(), buffer.size())) != 0;) {
    if (count < 0) throw Error("cannot read {}: {}", path, errno_text());
    bytes.append(buffer.data(), count);
  }
  return bytes;
}

std::string from_utf16(std::string bytes, const std::string& path) {
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw Error("{} is UTF-16; save it as UTF-8", path);
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  ::iconv(converter, &from, &unread, &to, &room);
  ::iconv_close(converter);
  if (unread > 0) throw Error("{} is not valid UTF-16 at byte {}", path, bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

std::string read_text(const std::string& path) {
  std::string text = read_bytes(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(std::move(text), path);
  if (text.find('\0') != std::string::npos) {
    throw Error("{} is not text; unpack it, or save it as UTF-8", path);
  }
  return text;
}

/// Finds the objects of a text: one to a line, indented over several, or in an array. It skips comments.
class RecordScanner {
 public:
  explicit RecordScanner(std::string_view text) : rest_(text) {}

  /// Empty at the end. Text that is not an object is returned up to the end of its line.
  std::string_view next() {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";  // concatenated files have one each
    for (std::size_t before = 0; before != rest_.size();) {
      before = rest_.size();
      if (rest_.starts_with(kByteOrderMark)) take(kByteOrderMark.size());
      if (rest_.starts_with('#') || rest_.starts_with("//")) take(rest_.find_first_of("\r\n"));
      take(rest_.find_first_not_of(" \t\r\n,[]"));
    }
    record_line_ = line_;
    return take(rest_.starts_with('{') ? object_size() : rest_.find_first_of("\r\n"));
  }

  int line() const { return record_line_; }

 private:
  std::size_t object_size() const {
    int depth = 0;
    const std::size_t last = find_outside_strings(rest_, [&](char c) {
      if (c == '{') ++depth;
      return c == '}' && --depth == 0;
    });
    return last == std::string_view::npos ? rest_.find_first_of("\r\n") : last + 1;
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    for (std::size_t i = 0; i < taken.size(); ++i) {
      line_ += taken[i] == '\n' || (taken[i] == '\r' && rest_.substr(i + 1, 1) != "\n");
    }
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  int line_ = 1;
  int record_line_ = 1;
};

/// A file exported from a table may spell 12 as "12" or 12.0. NaN if the value is not a number.
double number_in(const Json& value) {
  if (value.is_number()) return value;
  return value.is_string() ? parse_number<double>(value.get<std::string>()).value_or(NAN) : NAN;
}

bool is_whole(double number, double min, double max) {
  return number >= min && number <= max && number == std::floor(number);
}

class Record {
 public:
  Record(std::string_view text, std::string place) : place_(std::move(place)) {
    if (!text.starts_with('{')) {
      throw Error(
          R"({} is not a JSON object such as {{"timestamp": 0, "input_length": 900, "output_length": 50}})",
          place_);
    }
    fields_ = parse_json(text, place_);
  }

  double milliseconds() const {
    constexpr double kMaxMilliseconds = 1e14;  // allows Unix time in milliseconds, but not in microseconds
    const double number = number_in(required("timestamp"));
    if (std::isnan(number) || std::abs(number) > kMaxMilliseconds)
      refuse("timestamp", "a number of milliseconds");
    return number;
  }

  int length(const char* name, int min) const {
    const double number = number_in(required(name));
    if (!is_whole(number, min, kMaxRequestTokens)) {
      refuse(name, fmt::format("a whole number from {} to {}", min, kMaxRequestTokens));
    }
    return static_cast<int>(number);
  }

  std::vector<std::uint64_t> blocks() const {
    constexpr double kMaxExactInteger = 0x1p53;
    const auto ids = fields_.find("hash_ids");
    if (ids == fields_.end() || ids->is_null()) return {};
    std::vector<std::uint64_t> blocks;
    if (!ids->is_array()) refuse("hash_ids", "a list of integers");
    for (const Json& id : *ids) {
      if (id.is_number_integer()) {
        blocks.push_back(id.get<std::uint64_t>());
      } else if (const double number = number_in(id); is_whole(number, 0, kMaxExactInteger)) {
        blocks.push_back(static_cast<std::uint64_t>(number));
      } else {
        refuse("hash_ids", "a list of integers");
      }
    }
    return blocks;
  }

 private:
  const Json& required(const char* name) const {
    if (!fields_.contains(name)) throw Error("{} has no '{}'", place_, name);
    return fields_[name];
  }

  [[noreturn]] void refuse(const char* name, std::string_view kind) const {
    throw Error("{}: '{}' must be {}, but is {:.60}", place_, name, kind, fields_[name].dump(-1, ' ', true));
  }

  std::string place_;
  Json fields_;
};

}  // namespace

std::vector<Arrival> read_trace(const std::string& path, bool needs_output_lengths) {
  const std::string text = read_text(path);
  RecordScanner scanner(text);
  std::multimap<double, Arrival> by_time;  // equal timestamps keep their order
  for (std::string_view found = scanner.next(); !found.empty(); found = scanner.next()) {
    const Record record(found, fmt::format("the record on line {} of {}", scanner.line(), path));
    const double milliseconds = record.milliseconds();
    by_time.emplace(milliseconds,
                    Arrival{.input_tokens = record.length("input_length", 1),
                            .output_tokens = needs_output_lengths ? record.length("output_length", 0) : 0,
                            .blocks = record.blocks()});
  }
  if (by_time.empty()) throw Error("{} holds no requests", path);

  std::vector<Arrival> arrivals;
  for (auto& [milliseconds, arrival] : by_time) {
    arrival.seconds = (milliseconds - by_time.begin()->first) / 1000;
    arrivals.push_back(std::move(arrival));
  }
  return arrivals;
}

}  // namespace cleave::replay
