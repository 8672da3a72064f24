// Answers each line of JSON on standard input with one on standard output:
// {folder, model_type, override, messages, variables, add_generation_prompt, continue_final_message, threads}
// gives {prompt}, {error} or, for a model without a template, {}.
#include <exception>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "text/chat/chat_encoder.hpp"

namespace cleave {
namespace {

OrderedJson answer(const OrderedJson& request) {
  std::optional<std::filesystem::path> override_file;
  if (request.contains("override")) override_file = request.at("override").get<std::string>();
  const auto encoder = chat::load_chat_encoder(request.at("folder").get<std::string>(),
                                               request.value("model_type", ""), override_file);
  if (!encoder) return OrderedJson::object();

  const jinja::ChatOptions options{request.value("add_generation_prompt", true),
                                   request.value("continue_final_message", false)};
  const auto render = [&] {
    return encoder->render(request.at("messages"), request.at("variables"), options);
  };
  std::vector<std::future<std::string>> others(request.value("threads", 1) - 1);
  for (auto& other : others) other = std::async(std::launch::async, render);
  const std::string prompt = render();
  for (auto& other : others) expect(other.get() == prompt, "the same prompt on every thread");
  return {{"prompt", prompt}};
}

OrderedJson answer_or_error(const OrderedJson& request) {
  try {
    return answer(request);
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace cleave

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    const auto request = cleave::parse_json<cleave::OrderedJson>(line, "the request");
    std::cout << cleave::answer_or_error(request).dump() << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
