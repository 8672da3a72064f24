#include "cli/usage_errors.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

namespace cleave::cli {
namespace {

using Names = std::vector<std::string>;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

/// Suggests the name that is within two edits of `word`, or else one that begins with it.
std::string suggestion(const std::string& word, const Names& names) {
  constexpr std::size_t kMaxEdits = 2;
  constexpr std::size_t kMinPrefix = 5;
  auto name = std::ranges::min_element(names, {}, [&](const auto& n) { return edit_distance(word, n); });
  if (name != names.end() && edit_distance(word, *name) > std::min(kMaxEdits, word.size() / 2)) {
    name = std::ranges::find_if(
        names, [&](const auto& n) { return word.size() >= kMinPrefix && n.starts_with(word); });
  }
  return name == names.end() ? "" : fmt::format(" (did you mean {}?)", *name);
}

std::string full_name(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  return parent == nullptr ? command.get_name() : full_name(*parent) + " " + command.get_name();
}

std::vector<const CLI::App*> listed_commands(const CLI::App& parent) {
  return parent.get_subcommands([](const CLI::App* command) { return !command->get_group().empty(); });
}

Names listed_flags(const CLI::App& command) {
  Names flags;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty()) continue;
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

void find_commands_with(const std::string& flag, const CLI::App& command, Names& found) {
  if (std::ranges::count(listed_flags(command), flag) > 0) found.push_back("`" + full_name(command) + "`");
  for (const CLI::App* child : listed_commands(command)) find_commands_with(flag, *child, found);
}

std::string describe_unknown_flag(const CLI::App& program, const CLI::App& command, const std::string& flag) {
  const std::string complaint = fmt::format("`{}` has no flag {}", full_name(command), flag);
  // Spellings from vLLM and llama.cpp.
  if ((flag == "--model" || flag == "-m") && command.get_option_no_throw("MODEL") != nullptr)
    return fmt::format("{} (write `{} MODEL`)", complaint, full_name(command));
  if (flag == "-tp") return complaint + suggestion("--tensor-parallel-size", listed_flags(command));
  if (flag == "-dp") return complaint + suggestion("--data-parallel-size", listed_flags(command));

  Names owners;
  find_commands_with(flag, program, owners);
  if (!owners.empty()) return fmt::format("{} (it is for {})", complaint, fmt::join(owners, ", "));
  return complaint + suggestion(flag, listed_flags(command));
}

bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word != "--" &&
         std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

/// Empty if every word was parsed. A stray word often causes other errors, so it is reported first.
std::optional<std::string> describe_stray_word(const CLI::App& program, const CLI::App& command) {
  Names commands;
  for (const CLI::App* child : listed_commands(command)) commands.push_back(child->get_name());
  Names strays = program.remaining(/*recurse=*/true);
  std::erase(strays, "--");
  if (!strays.empty() && (strays.front() == "help" || strays.front() == "version"))
    return fmt::format("'{0}' is written --{0}", strays.front());

  if (!commands.empty() && (strays.empty() || !is_flag(strays.front()))) {
    std::string need =
        fmt::format("`{}` needs one of the commands {}", full_name(command), fmt::join(commands, ", "));
    if (strays.empty()) return need;
    return fmt::format("{}, not '{}'{}", need, strays.front(), suggestion(strays.front(), commands));
  }
  if (strays.empty()) return std::nullopt;
  if (const Names early = program.remaining();
      &command != &program && !early.empty() && early.front() != "--")
    return fmt::format("'{}' must come after the command", early.front());
  if (const auto flag = std::ranges::find_if(strays, is_flag); flag != strays.end())
    return describe_unknown_flag(program, command, flag->substr(0, flag->find('=')));
  return fmt::format("'{}' is a word too many (a value with spaces needs quotes)", strays.front());
}

}  // namespace

std::string describe_usage_error(const CLI::App& program, const CLI::ParseError& error) {
  const CLI::App* command = &program;
  while (!command->get_subcommands().empty()) command = command->get_subcommands().front();
  return fmt::format("{}; see `{} --help`", describe_stray_word(program, *command).value_or(error.what()),
                     full_name(*command));
}

}  // namespace cleave::cli
