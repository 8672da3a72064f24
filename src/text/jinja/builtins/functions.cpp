#include <ctime>

#include "base/error.hpp"
#include "text/jinja/access.hpp"
#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/printing.hpp"

namespace cleave::jinja {
namespace {

/// Jinja's `namespace()`: the only mutable value, which templates use to carry state out of a loop.
class Namespace final : public Object {
 public:
  explicit Namespace(Runtime& runtime) : runtime_(runtime) {}

  std::string_view type_name() const override { return "namespace"; }

  std::optional<Value> attribute(const std::string& name) override {
    const Value* value = attributes_.find(name);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }

  void set_attribute(const std::string& name, const Value& value) override {
    if (name.starts_with('_')) throw Error("the attribute '{:.80}' must not begin with an underscore", name);
    const Value key = name;
    if (attributes_.find(key) == nullptr) runtime_.reserve(name.size() + 4 * sizeof(Dict::Entry));
    attributes_.set(key, value);
  }

 private:
  Runtime& runtime_;
  Dict attributes_;
};

Value dict_function(const Value& /*subject*/, Call& call) {
  Dict dict;
  if (call.has_positional()) {
    const Value source = call.required("mapping");
    source.require_defined();
    for (const Value& entry : source.is(Kind::dict) ? source.as_dict().pairs() : iterate(source)) {
      const Items pair = iterate(entry);
      if (pair.size() != 2) throw Error("a dict is made of pairs, but got {} items", pair.size());
      dict.set(pair[0], pair[1]);
      call.runtime().account_for(entry);
    }
  }
  for (const auto& [name, value] : call.take_all_named()) {
    dict.set(name, value);
    call.runtime().check_limits();
  }
  return dict;
}

Value namespace_function(const Value& subject, Call& call) {
  const Value attributes = dict_function(subject, call);
  auto& space = call.runtime().make<Namespace>(call.runtime());
  for (const auto& [name, value] : attributes.as_dict()) space.set_attribute(name.as_string(), value);
  return space;
}

Value range_function(const Value& /*subject*/, Call& call) {
  constexpr std::size_t kSandboxLimit = 100'000;
  Integer start = 0;
  Integer stop = call.required("stop").as_integer();
  if (call.has_positional()) start = std::exchange(stop, call.required("stop").as_integer());
  const Integer step = call.optional("step", 1).as_integer();
  if (step == 0) throw Error("the step of a range cannot be zero");
  Items numbers;
  for (Integer number = start; step > 0 ? number < stop : number > stop; number += step) {
    if (numbers.size() == kSandboxLimit) throw Error("a range has more than {} items", kSandboxLimit);
    numbers.emplace_back(number);
  }
  return {std::move(numbers), Kind::range};
}

Value raise_exception_function(const Value& /*subject*/, Call& call) {
  throw Error("{:.2000}", to_text(call.required("message")));
}

Value strftime_now_function(const Value& /*subject*/, Call& call) {
  constexpr std::size_t kMaxBytes = 4096;
  // strftime returns 0 for an empty result and for an overflow. The added space tells them apart.
  const std::string format = call.required("format").as_string() + ' ';
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::string text(kMaxBytes, '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  if (text.empty()) throw Error("a date is longer than {} bytes", kMaxBytes);
  return text.substr(0, text.size() - 1);
}

constexpr Builtin kFunctions[] = {
    {"dict", dict_function},
    {"namespace", namespace_function},
    {"raise_exception", raise_exception_function},
    {"range", range_function},
    {"strftime_now", strftime_now_function},
};

}  // namespace

const Builtin* find_function(std::string_view name) { return find_builtin(kFunctions, name); }

}  // namespace cleave::jinja
