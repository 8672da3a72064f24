#include "text/grammar/builder.hpp"

#include <map>
#include <ranges>

#include <nlohmann/json.hpp>

#include "base/strings.hpp"
#include "text/grammar/json_schema/schema_rules.hpp"
#include "text/grammar/program.hpp"

namespace cleave::grammar {
namespace {

constexpr std::int64_t kBuildUnits = 10'000'000;
constexpr std::int64_t kQuickBuildUnits = 250'000;

NodeId node_of(Rule rule) { return static_cast<NodeId>(rule); }

std::vector<NodeId> nodes_of(const std::vector<Rule>& rules) {
  std::vector<NodeId> nodes(rules.size());
  std::ranges::transform(rules, nodes.begin(), node_of);
  return nodes;
}

}  // namespace

struct Builder::State {
  explicit State(tokenizer::Tokenizer given) : tokenizer(std::move(given)) {}

  bool is_satisfiable(NodeId rule) {
    extend_can_end(graph.nodes(), can_end, [](const Node&) { return true; });
    return can_end[rule];
  }

  template <typename Write>
  Rule compile(const OrderedJson& schema, std::string_view origin, Strictness strictness, Spacing spacing,
               std::string_view wanted, const Write& write) try {
    const SchemaDocument document(schema, strictness, budget);
    SchemaRules rules(graph, text_rules, spacing, budget);
    const NodeId rule = write(rules, document.schemas.front());
    if (!is_satisfiable(rule))
      throw Error("no {} satisfies the schema; see {}", wanted, rules.unsatisfiable_path(can_end));
    return Rule{rule};
  } catch (const Error& error) {
    throw Error("{}: {}", origin, error.what());
  }

  tokenizer::Tokenizer tokenizer;
  Graph graph;
  Budget budget{kBuildUnits, "it is too complex: compiling it would take too long"};
  TextRules text_rules{graph, budget};
  std::map<std::string, RawStrings> raw_strings;  // by their closing tag
  std::vector<bool> can_end;
  std::int64_t quick_units_for_types = Count::kUnbounded;
};

Builder::Builder(tokenizer::Tokenizer tokenizer, bool must_be_quick)
    : state_(std::make_unique<State>(std::move(tokenizer))) {
  if (!must_be_quick) return;
  state_->budget.hurry(kQuickBuildUnits);
  state_->quick_units_for_types = kQuickBuildUnits;
}

Builder::~Builder() = default;

Rule Builder::text(std::string_view bytes) { return Rule{state_->graph.text(bytes)}; }

Rule Builder::markup(std::string_view text) {
  const std::vector<TokenId> ids = state_->tokenizer.encode(text, /*add_special_tokens=*/false);
  NodeId next = kDone;
  // The bytes come from `text`, which the tokenizer may have normalized.
  for (const TokenId id : std::views::reverse(ids)) {
    if (!state_->tokenizer.is_special(id)) continue;
    const std::string spelling = state_->tokenizer.token_bytes(id);
    const std::size_t place = text.rfind(spelling);
    if (place == std::string_view::npos) continue;
    next = state_->graph.token(id, state_->graph.text(text.substr(place + spelling.size()), next));
    text = text.substr(0, place);
  }
  return Rule{state_->graph.text(text, next)};
}

Rule Builder::text_before(std::span<const std::string_view> markers) {
  Budget& budget = state_->budget;
  Dfa texts = any_text();
  for (const std::string_view marker : markers) {
    expect(!marker.empty(), "a marker");
    texts = intersect(texts, grammar::text_before(marker, budget), budget);
  }
  return Rule{state_->text_rules.automaton(texts, Escapes::none)};
}

Rule Builder::text_not_starting_with(const std::vector<std::string>& prefixes) {
  Dfa starts = one_of(prefixes, state_->budget);
  for (int id = 0; id < std::ssize(starts.states); ++id) {
    if (starts.states[id].accepts) starts.states[id].edges = {{0, kLastCharacter, id}};
  }
  return Rule{state_->text_rules.automaton(simplify(complement(starts), state_->budget), Escapes::none)};
}

Rule Builder::sequence(const std::vector<Rule>& rules) {
  return Rule{state_->graph.sequence(nodes_of(rules))};
}
Rule Builder::choice(const std::vector<Rule>& rules) { return Rule{state_->graph.choice(nodes_of(rules))}; }
Rule Builder::optional(Rule rule) { return Rule{state_->graph.fork(node_of(rule), kDone)}; }

Rule Builder::repeat(Rule rule, std::int64_t min, std::optional<std::int64_t> max) {
  return Rule{state_->graph.repeat(node_of(rule), {min, max.value_or(Count::kUnbounded)})};
}

Rule Builder::json_object() {
  return Rule{
      SchemaRules(state_->graph, state_->text_rules, Spacing::free, state_->budget).json({}, kObject)};
}

Rule Builder::json_value(const OrderedJson& schema, std::string_view origin, Strictness strictness) {
  return state_->compile(schema, origin, strictness, Spacing::free, "value",
                         [](SchemaRules& rules, const Schema& root) { return rules.json(root, kAnyType); });
}

Rule Builder::json_object(const OrderedJson& schema, std::string_view origin, Strictness strictness,
                          Spacing spacing) {
  return state_->compile(schema, origin, strictness, spacing, "object",
                         [](SchemaRules& rules, const Schema& root) { return rules.json(root, kObject); });
}

Rule Builder::tagged_object(const OrderedJson& schema, std::string_view origin,
                            const reply::ArgumentTags& format, Strictness strictness) {
  expect(!format.before_text.empty() && !trimmed(format.close).empty() && !format.value_ends.empty(),
         "tags around a value");
  RawStrings& strings =
      state_->raw_strings
          .try_emplace(std::string(format.close), format, state_->graph, state_->text_rules, state_->budget)
          .first->second;
  const auto rule = [&](std::string_view text) { return node_of(markup(text)); };
  const Tags tags{rule(format.open),
                  rule(format.before_text),
                  rule(format.before_json),
                  rule(format.close),
                  rule(format.separator),
                  &strings,
                  format.before_text.front(),
                  format.has_bare_values(),
                  format.has_python_literals ? property_types(schema) : reply::ArgumentTypes()};
  return state_->compile(schema, origin, strictness, Spacing::tojson, "object",
                         [&](SchemaRules& rules, const Schema& root) { return rules.tagged(root, tags); });
}

reply::ArgumentTypes Builder::property_types(const OrderedJson& schema) {
  // In proportion to the schema, which keeps a request's total linear in its size.
  const std::int64_t units = std::min<std::int64_t>(kBuildUnits, 20'000 + 32 * std::ssize(schema.dump()));
  Budget budget(units, "it is too complex");
  if (units > state_->quick_units_for_types) budget.hurry(state_->quick_units_for_types);
  reply::ArgumentTypes types;
  try {
    const SchemaDocument document(schema, Strictness::types_only, budget);
    types = possible_property_types({&document.schemas.front()}, budget);
  } catch (const Error&) {
    types = {};  // a schema that is not enforced must not fail the request
  }
  state_->quick_units_for_types -= budget.spent();
  return types;
}

std::string Builder::encode(Rule root) const {
  if (!state_->is_satisfiable(node_of(root))) throw Error("no reply satisfies the grammar");
  return Program::encode(state_->graph.nodes(), node_of(root));
}

std::vector<std::string> ordinary_token_bytes(const tokenizer::Tokenizer& tokenizer, int vocab_size) {
  std::vector<std::string> bytes(vocab_size);
  for (TokenId id = 0; id < vocab_size; ++id) {
    if (!tokenizer.is_special(id)) bytes[id] = tokenizer.token_bytes(id);
  }
  return bytes;
}

}  // namespace cleave::grammar
