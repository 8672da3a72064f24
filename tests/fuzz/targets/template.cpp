// Loads a chat template, and renders a conversation with it.

#include <algorithm>
#include <cctype>

#include <nlohmann/json.hpp>

#include "base/utf8.hpp"
#include "fuzz/target.hpp"
#include "text/jinja/chat_template.hpp"

namespace cleave::fuzz {
namespace {

enum Part { source, messages, variables, config, continuation };

OrderedJson read(const std::string& text) {
  if (text.empty()) return nullptr;
  OrderedJson document = parse_json<OrderedJson>(text, "the request");
  expect(document == OrderedJson::parse(text), "the document that the library builds");
  return document;
}

void run(const Parts& parts) {
  place_file("chat_template.jinja", parts[source]);
  place_file("tokenizer_config.json", parts[config]);
  const std::optional<jinja::ChatTemplate> loaded = jinja::ChatTemplate::load(folder(), std::nullopt);
  if (!loaded) return;
  const bool continues = !parts[continuation].empty();
  const std::string prompt =
      loaded->render(read(parts[messages]), read(parts[variables]), {!continues, continues});
  expect(prompt.size() > 4096 || is_valid_utf8(prompt), "valid UTF-8");
}

// The grammar of mutants: $ is an expression, @ a statement, and F, T and M name a filter, test and method.
constexpr std::string_view kOperands =
    R"j(x;y;s;n;ns;ns.x;f;loop;caller;varargs;kwargs;messages;tools;absent;none;true;0;1;2;3;(-1);300;0.5;1e308;)j"
    R"j((2**100);('nan'|float);'';' ';'a';'ß İΣ<\n';'role';'0';'x';'map';'eq';'%s';'%(x)r';'%+05.1e%d';'{}';)j"
    R"j('{0:03x}{x!r}';[];();{};[3,1,2];('a','B');{'x':1};range(300);loop.last;loop.length;loop.nextitem)j";
constexpr std::string_view kExpressions =
    "($|F);($|F);($|F($));($|F($,$));($|F($,$,$));($|F(attribute=$));($|F(*$));($|F(**$));"
    "($|map('F',$)|list);($|select('T',$)|list);($ is T);($ is T($));$.M();$.M($);$.M($,$);$.M($,$,$);$.M;"
    "$[$];$[$:$];$[::$];[$];[$,$];($,$);{$:$};($+$);($-$);($*$);($/$);($//$);($%$);($**$);($~$);($<$);"
    "($==$);($ in $);(-$);(not $);($ or $);($ if $ else $);f($);$($);f(*$,**$);range($,$,$);dict($);"
    "namespace(x=$);strftime_now($);loop.cycle($);loop.changed($);($|tojson(indent=$,sort_keys=true));"
    "($|tojson(true,separators=$))";
constexpr std::string_view kStatements =
    "{{ $ }};{{ $ }};{% set x = $ %};{% set x, y = $ %};{% set ns = namespace(x=$) %};{% set ns.x = $ %};"
    "{% if $ %}@{% else %}@{% endif %};{% for x in $ %}@{% endfor %};"
    "{% for x, y in $ if $ %}@{% else %}@{% endfor %};"
    "{% for y in range(300) %}{% set ns.x = $ %}{% endfor %};{% macro f(x, y=$) %}@{% endmacro %};"
    "{% call(x) f($) %}@{% endcall %};{% set y | F %}@{% endset %};{% filter F($) %}@{% endfilter %};"
    "{% with x = $ %}@{% endwith %};{% break %};{% continue %}";
constexpr std::string_view kFilters =
    "abs capitalize count default dictsort e first float format indent int items join last list lower map "
    "max min reject rejectattr replace reverse round safe select selectattr sort string sum title tojson "
    "trim unique upper";
constexpr std::string_view kTests =
    "boolean callable defined divisibleby eq escaped even false filter float ge gt in integer iterable le "
    "lower lt mapping ne none number odd sameas sequence string test true undefined upper";
constexpr std::string_view kMethods =
    "append capitalize copy count endswith find format get index isalnum isalpha isdigit islower isspace "
    "isupper "
    "items join keys lower lstrip partition removeprefix removesuffix replace rfind rindex rpartition rsplit "
    "rstrip "
    "split splitlines startswith strip title upper values";
constexpr std::string_view kWords =
    R"j({{ }} {% %} {%- -%} {%+ +%} {# #} ( ) [ ] { } , : . | ' " \ \x \u \7 \N 1_0 1e % %5 {: raw endraw elif )j"
    R"j(recursive role content text default tool_use chat_template bos_token extra_special_tokens é)j";

/// The first $ becomes `subject`, if there is one.
std::string expand(std::string_view pattern, std::string_view subject, int depth, Mutator& mutator) {
  static const auto operands = split(kOperands, ";"), expressions = split(kExpressions, ";"),
                    statements = split(kStatements, ";"), filters = split(kFilters, " "),
                    tests = split(kTests, " "), methods = split(kMethods, " ");
  std::string text;
  for (const char symbol : pattern) {
    if (symbol == '$' && !subject.empty()) {
      text += std::exchange(subject, {});
    } else if (symbol == '$') {
      text += depth > 0 && mutator.one_in(2) ? expand(mutator.pick(expressions), "", depth - 1, mutator)
                                             : std::string(mutator.pick(operands));
    } else if (symbol == '@') {
      text += expand(depth > 0 ? mutator.pick(statements) : "{{ $ }}", "", depth - 1, mutator);
    } else if (symbol == 'F' || symbol == 'T' || symbol == 'M') {
      text += mutator.pick(symbol == 'F' ? filters : symbol == 'T' ? tests : methods);
    } else {
      text += symbol;
    }
  }
  return text;
}

/// Every tag, or with `within_code`, every name, number and string that is not the name of a tag.
std::vector<std::string_view> pieces_of(std::string_view text, bool within_code) {
  const auto is_letter = [](unsigned char symbol) { return std::isalnum(symbol) != 0 || symbol == '_'; };
  std::vector<std::string_view> pieces;
  for (std::size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] != '{' || (text[at + 1] != '{' && text[at + 1] != '%')) continue;
    const std::size_t end = std::min(text.find(text[at + 1] == '{' ? " }}" : "%}", at), text.size());
    if (!within_code) pieces.push_back(text.substr(at, end - at + (text[at + 1] == '{' ? 3 : 2)));
    for (bool is_keyword = text[at + 1] == '%'; within_code && at < end; ++at) {
      std::size_t stop = std::find_if_not(text.begin() + at, text.end(), is_letter) - text.begin();
      if (text[at] == '\'') stop = std::min(text.find('\'', at + 1), end) + 1;
      if (stop == at) continue;
      if (!std::exchange(is_keyword, false)) pieces.push_back(text.substr(at, stop - at));
      at = stop - 1;
    }
  }
  return pieces;
}

void mutate_operand(std::string& part, std::string_view old, Mutator& mutator) {
  static const auto expressions = split(kExpressions, ";");
  const std::size_t at = old.data() - part.data();
  std::string_view pattern = part[at - 1] == '|' ? "F" : part[at - 1] == '.' ? "M" : "$";
  const bool wraps = pattern == "$" && mutator.one_in(2);
  if (wraps) pattern = mutator.pick(expressions);
  part.replace(at, old.size(), expand(pattern, wraps ? old : "", 1, mutator));
}

void mutate_source(std::string& part, std::string_view donor, Mutator& mutator) {
  const std::vector<std::string_view> operands = pieces_of(part, /*within_code=*/true);
  if (!operands.empty() && mutator.one_in(2)) return mutate_operand(part, mutator.pick(operands), mutator);
  const std::vector<std::string_view> tags = pieces_of(part, /*within_code=*/false);
  const std::vector<std::string_view> donated = pieces_of(donor, /*within_code=*/false);
  const std::string_view tag = tags.empty() ? part : mutator.pick(tags);
  const std::size_t at = tag.data() - part.data();
  if (mutator.one_in(4)) {
    part.erase(at, tag.size());
  } else if (!donated.empty() && mutator.one_in(4)) {
    part.insert(at, mutator.pick(donated));
  } else {
    part.insert(at, expand("@", "", 1 + static_cast<int>(mutator.below(3)), mutator));
  }
}

std::vector<Parts> seeds() {
  const std::string chat = R"([{"role": "user", "content": " Hi é"}, {"role": "assistant", "content": "A"}])";
  const std::string in_parts = R"([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}])";
  const std::string names =
      R"({"x": [2, 1.5, -1], "y": {"b": null, "a": true, "b": [[]]}, "s": "a, B\nc", "n": 3})";
  const std::string named_templates = R"({"bos_token": {"content": "<s>"}, "added_tokens_decoder": {},
      "chat_template": [{"name": "default", "template": "{{ bos_token }}"}, {"name": "tool_use", "template": ""}]})";
  return {
      {"{{ s }}", chat, names},
      {"{% set ns = namespace(x=s) %}{% for y in x %}{% set ns.x = [ns.x, y] %}{% endfor %}{{ ns.x }}", chat,
       names},
      {"{% macro f(x) %}{{ x, varargs, kwargs }}{% endmacro %}{{ f(n, 1, y=y) }}{{ y|dictsort }}", chat,
       names},
      {"{% macro f() %}{{ caller(1) }}{% endmacro %}{% call(x) f() %}{{ '%d' % x }}{% endcall %}", chat,
       names},
      {"{#- c #}\r\n  {%+ raw %}{{{% endraw -%}\n{% generation %}{{ '\\x41\\u00e9' \"\\101\" }}{% "
       "endgeneration %}",
       chat, names},
      {"{% for x in messages if x.role != 'tool' %}{{ loop.index }}{{ x['content']|trim }}{% endfor %}", chat,
       names, "", "continue"},
      {"{{ messages[-1].content|map(attribute='text')|join }}", in_parts, names, "", "continue"},
      {"", chat, names, named_templates},
  };
}

}  // namespace

const Target& target() {
  static const Target chat_template{
      run, {mutate_source, mutate_json, mutate_json, mutate_json, mutate_bytes}, seeds(), split(kWords, " ")};
  return chat_template;
}

}  // namespace cleave::fuzz
