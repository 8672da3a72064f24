// The one codec of the control plane. A message is its index in the variant, and then its fields in the order
// of their declaration. A number is its bytes, so a float keeps every bit, and a list is its length and its
// members. No type contains itself, so a peer cannot make the reader recurse.
#include <cstring>
#include <type_traits>

#include <boost/pfr/core.hpp>

#include "protocol/host_messages.hpp"
#include "protocol/message_checks.hpp"

namespace cleave::protocol {
namespace {

using Length = std::uint32_t;

constexpr StepKind last_of(StepKind) { return StepKind::prefill; }
constexpr Pass last_of(Pass) { return Pass::draft; }
constexpr DrafterKind last_of(DrafterKind) { return DrafterKind::dspark; }
constexpr Role last_of(Role) { return Role::ffn; }
constexpr Transport last_of(Transport) { return Transport::nvshmem; }
constexpr DType last_of(DType) { return DType::int8; }
constexpr layers::Quantization last_of(layers::Quantization) { return layers::Quantization::mxfp4; }
constexpr scheduler::MicroBatchSplit last_of(scheduler::MicroBatchSplit) {
  return scheduler::MicroBatchSplit::request;
}
constexpr FinishReason last_of(FinishReason) { return FinishReason::error; }
constexpr LinkEvent::State last_of(LinkEvent::State) { return LinkEvent::State::broken; }
constexpr Span::Kind last_of(Span::Kind) { return Span::Kind::sampling; }
constexpr bool last_of(bool) { return true; }

template <typename T>
concept Choice = std::is_enum_v<T> || std::is_same_v<T, bool>;
template <typename T>
concept Number = std::is_arithmetic_v<T> && !Choice<T>;
template <typename T>
concept List = requires(T list) { list.clear(); };
template <typename T>
concept Record = std::is_aggregate_v<T>;

class Writer {
 public:
  std::string bytes;

  void write(Number auto number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); }
  void write(Choice auto choice) { write(static_cast<std::uint8_t>(choice)); }
  void write(const transport::LinkKey& key) { bytes.append(key.begin(), key.end()); }

  void write(const placement::Placement& placement) { write(placement.table()); }

  void write(const std::string& text) {
    write(static_cast<Length>(text.size()));
    bytes += text;
  }

  void write(const List auto& list) {
    write(static_cast<Length>(list.size()));
    for (const auto& member : list) write(member);
  }

  void write(const Record auto& record) {
    boost::pfr::for_each_field(record, [&](const auto& field) { write(field); });
  }

  template <typename First, typename Second>
  void write(const std::pair<First, Second>& pair) {
    write(pair.first);
    write(pair.second);
  }

  template <typename T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }

  template <typename... Kinds>
  void write(const std::variant<Kinds...>& message) {
    write(static_cast<std::uint8_t>(message.index()));
    std::visit([&](const auto& kind) { write(kind); }, message);
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool is_done() const { return rest_.empty(); }

  template <typename T>
  T next() {
    T value{};
    read(value);
    return value;
  }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw Error("a control message is cut short");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::size_t next_choice(std::size_t last) {
    const auto number = next<std::uint8_t>();
    if (number > last) throw Error("a control message has the unknown kind {}", number);
    return number;
  }

  void read(Number auto& number) {
    take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
  }
  void read(transport::LinkKey& key) { std::memcpy(key.data(), take(key.size()).data(), key.size()); }
  void read(std::string& text) { text = take(next<Length>()); }
  void read(placement::Placement& out) { out = placement::Placement(next<placement::Placement::Table>()); }

  template <Choice T>
  void read(T& choice) {
    choice = static_cast<T>(next_choice(static_cast<std::size_t>(last_of(T{}))));
  }

  /// No reserve: a false length must not make us allocate.
  template <typename T>
  void read(std::vector<T>& list) {
    for (auto left = next<Length>(); left > 0; --left) list.push_back(next<T>());
  }

  template <typename Key, typename Value>
  void read(std::map<Key, Value>& map) {
    for (auto left = next<Length>(); left > 0; --left) map.insert(next<std::pair<Key, Value>>());
  }

  void read(Record auto& record) {
    boost::pfr::for_each_field(record, [&](auto& field) { read(field); });
  }

  template <typename First, typename Second>
  void read(std::pair<First, Second>& pair) {
    read(pair.first);
    read(pair.second);
  }

  template <typename T>
  void read(std::optional<T>& value) {
    if (next<bool>()) read(value.emplace());
  }

  template <typename... Kinds>
  void read(std::variant<Kinds...>& message) {
    const std::size_t kind = next_choice(sizeof...(Kinds) - 1);
    std::size_t index = 0;
    ((index++ == kind ? read(message.template emplace<Kinds>()) : void()), ...);
  }

  std::string_view rest_;
};

std::string encode_any(const auto& message) {
  Writer writer;
  writer.write(message);
  return std::move(writer.bytes);
}

template <typename Message>
Message decode(std::string_view bytes, const auto&... context) {
  Reader reader(bytes);
  auto message = reader.next<Message>();
  if (!reader.is_done()) throw Error("a control message is longer than its fields");
  check(message, context...);
  return message;
}

}  // namespace

std::string encode(const Command& command) { return encode_any(command); }
std::string encode(const Report& report) { return encode_any(report); }
std::string encode(const HostMessage& message) { return encode_any(message); }
std::string encode(const ModelIdentity& identity) { return encode_any(identity); }
std::string encode(const checkpoint::ShardStamps& stamps) { return encode_any(stamps); }
std::string encode(const Turn& turn) { return encode_any(turn); }
Command decode_command(std::string_view message) { return decode<Command>(message); }
Report decode_report(std::string_view message) { return decode<Report>(message); }
HostMessage decode_host_message(std::string_view message) { return decode<HostMessage>(message); }
Turn decode_turn(std::string_view message, int vocab_size, const cache::CacheCapacity& cache) {
  return decode<Turn>(message, vocab_size, cache);
}

}  // namespace cleave::protocol
