#include "text/grammar/json_schema/formats.hpp"

#include <map>

#include <fmt/core.h>

namespace cleave::grammar {
namespace {

// Dates, times and durations are RFC 3339's.
constexpr std::string_view kDate =
    R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";

std::string duration() {
  const std::string time = fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", R"(\d{1,6})");
  return fmt::format("P(({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)({1})?|{1}|{0}W)", R"(\d{1,6})", time);
}

std::string label(int max_length) {
  return fmt::format("[A-Za-z0-9]([A-Za-z0-9-]{{0,{}}}[A-Za-z0-9])?", max_length - 2);
}

// The labels of names are bounded so that the whole stays within 253 characters.
std::string hostname() { return fmt::format(R"({}(\.{}){{0,5}})", label(63), label(37)); }

std::string email() {
  return fmt::format(R"((?=[^@]{{1,64}}@){0}+(\.{0}+)*@({1}\.){{1,4}}[A-Za-z]{{2,24}})",
                     "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]", label(40));
}

std::string ipv4() { return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"); }

/// Eight groups, or at most seven around a `::`. An IPv4 address may stand for the last two.
std::string ipv6() {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  std::string forms = fmt::format("({0}:){{6}}({0}:{0}|{1})", group, ipv4());
  for (int before = 0; before <= 7; ++before) {
    forms += before == 0 ? "|::(" : fmt::format("|({}:){{{}}}:(", group, before);
    if (before <= 6) forms += fmt::format("|({0}:){{0,{1}}}{0}", group, 6 - before);
    if (before <= 5) forms += fmt::format("|({}:){{0,{}}}{}", group, 5 - before, ipv4());
    forms += ')';
  }
  return '(' + forms + ')';
}

std::string uuid(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9A-Fa-f]", version, variant);
}

std::string uri() {
  return fmt::format(R"([a-z][a-z0-9+.-]{{0,15}}://{0}(:[1-9]\d{{0,3}})?(/{1}*)?(\?{1}*)?(#{1}*)?)",
                     hostname(), R"(([\w.~!$&'()*+,;=:@/-]|%[0-9A-Fa-f]{2}))");
}

/// RFC 4648's, padded. `last_two` are the digits 62 and 63.
std::string base64(std::string_view last_two) {
  return fmt::format("({0}{{4}})*({0}[AQgw]==|{0}{{2}}[AEIMQUYcgkosw048]=)?",
                     fmt::format("[A-Za-z0-9{}]", last_two));
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const std::map<std::string_view, std::string> patterns = {
      {"date", std::string(kDate)},
      {"time", std::string(kTime)},
      {"date-time", fmt::format("{}T{}", kDate, kTime)},
      {"duration", duration()},
      {"email", email()},
      {"hostname", hostname()},
      {"ipv4", ipv4()},
      {"ipv6", ipv6()},
      {"ipvanyaddress", fmt::format("({}|{})", ipv4(), ipv6())},
      {"uuid", uuid("[0-9A-Fa-f]", "[0-9A-Fa-f]")},
      {"uuid1", uuid("1", "[89ABab]")},
      {"uuid3", uuid("3", "[89ABab]")},
      {"uuid4", uuid("4", "[89ABab]")},
      {"uuid5", uuid("5", "[89ABab]")},
      {"uuid7", uuid("7", "[89ABab]")},
      {"base64", base64("+/")},
      {"base64url", base64("_-")},
      {"uri", uri()},
  };
  const auto found = patterns.find(format);
  return found == patterns.end() ? std::nullopt : std::optional('^' + found->second + '$');
}

}  // namespace cleave::grammar
