#include <algorithm>
#include <cmath>
#include <random>

#include <gtest/gtest.h>

#include "ranks/request_state.hpp"
#include "sampling/sampler.hpp"

namespace cleave::sampling {
namespace {

using grammar::Graph;
using grammar::kDone;
using grammar::NodeId;
using grammar::Program;
using Tokens = std::vector<TokenId>;

enum : TokenId { stop, marker, a, b, left, right, ab, other_a, az };
const std::vector<std::string> token_bytes = {"", "", "a", "b", "(", ")", "ab", "a", "az"};

struct Outcome {
  std::vector<ScoredToken> scored;
  Tokens tokens;
  FinishReason finish = FinishReason::none;
  std::string error;
};

class Constrained : public testing::Test {
 protected:
  void require(NodeId root) { request.grammar = Program::encode(graph.nodes(), root); }
  NodeId letters() { return graph.byte('a', 'z'); }
  /// An "a" within any number of parentheses.
  NodeId nested_a() {
    const NodeId nest = graph.declare();
    graph.define(nest, graph.fork(graph.text("(", graph.call(nest, graph.text(")"))), graph.text("a")));
    return nest;
  }

  Outcome run(const Tokens& reply = {}) {
    ranks::RequestState state(request, {.reply = reply}, 1'000'000, grammars.get());
    Outcome outcome{.tokens = reply};
    while (outcome.finish == FinishReason::none) {
      for (; prepares_masks && !state.has_mask(); ++turns) state.prepare_mask();
      GenerationUpdate update;
      state.consume(logits, update);
      for (const ScoredToken& token : update.tokens) {
        outcome.scored.push_back(token);
        outcome.tokens.push_back(token.id);
      }
      outcome.finish = update.finish;
      outcome.error = update.error;
    }
    return outcome;
  }

  bool prepares_masks = false;
  int turns = 0;
  Graph graph;
  std::unique_ptr<grammar::GrammarCache> grammars = std::make_unique<grammar::GrammarCache>(token_bytes);
  std::vector<float> logits = {9, 8, 1, 2, 3, 4, 0, -1, 7};
  GenerationRequest request{
      .prompt = {b}, .max_tokens = 50, .stop_tokens = {stop}, .sampling = {.temperature = 0}};
};

TEST_F(Constrained, StopsOnlyWhereTheGrammarMayEnd) {
  require(graph.text("(", graph.token(marker, graph.repeat(letters(), {2}))));
  EXPECT_EQ(run().tokens, (Tokens{left, marker, b, b, stop}));
  request.min_tokens = 6;
  EXPECT_EQ(run().tokens, (Tokens{left, marker, b, b, b, b, stop}));
  request.stop_tokens.clear();
  EXPECT_EQ(run().finish, FinishReason::length);
}

TEST_F(Constrained, EndsAtOnceWhenNothingCanFollow) {
  require(graph.text("ab"));
  request.min_tokens = request.max_tokens = 2;
  for (const Tokens& stop_tokens : {Tokens{stop}, Tokens{}}) {
    request.stop_tokens = stop_tokens;
    EXPECT_EQ(run().tokens, (Tokens{a, b}));
    EXPECT_EQ(run().finish, FinishReason::stop);
  }
}

TEST_F(Constrained, ChoosesAmongAllowedTokensByBiasAndPenalties) {
  require(graph.repeat(letters(), {3, 3}));
  request.sampling.logit_bias = {{left, 100}, {other_a, 5}};
  request.sampling.frequency_penalty = 3;
  EXPECT_EQ(run().tokens, (Tokens{other_a, b, a}));
}

TEST_F(Constrained, HoldsWhateverTheLogits) {
  require(graph.text("(b)"));
  request.sampling = {.top_k = 3, .top_p = 0.9F};
  for (const float logit : {NAN, INFINITY, -INFINITY}) {
    std::ranges::fill(logits, logit);
    EXPECT_EQ(run().tokens, (Tokens{left, b, right}));
  }
}

TEST_F(Constrained, ReportsTheModelsOwnLogProbabilities) {
  require(graph.text("b"));
  request.logprobs = 2;
  EXPECT_EQ(run().scored, std::vector{score(logits, b, 2)});
}

TEST_F(Constrained, GoesOnAfterAReplayWithTheSameTokens) {
  require(graph.repeat(graph.token(marker, graph.repeat(letters(), {1, 3})), {8, 9}));
  request.sampling = {.temperature = 10, .seed = 5};
  const Tokens whole = run().tokens;
  ASSERT_GE(whole.size(), 16);
  for (auto cut = whole.begin(); cut != whole.end(); ++cut)
    EXPECT_EQ(run({whole.begin(), cut}).tokens, whole);
  EXPECT_EQ(run({b}).error, "the grammar does not allow token 3");
}

TEST_F(Constrained, AvoidsWhatTheVocabularyCannotComplete) {
  require(graph.fork(graph.text(")c"), graph.text("a")));
  EXPECT_EQ(run().tokens, Tokens{a});
  require(graph.text("c"));
  EXPECT_EQ(run().error, "no reply in the model's vocabulary satisfies the grammar");
  require(graph.text("()"));
  request.stop_tokens = {right};
  EXPECT_EQ(run().error, "the grammar can only go on with one of the request's stop tokens");
}

TEST_F(Constrained, RefusesLeftRecursion) {
  const NodeId rule = graph.declare();
  graph.define(rule, graph.fork(graph.call(rule, letters()), kDone));
  require(rule);
  EXPECT_EQ(run().error, "the grammar can loop without reading anything");
}

TEST_F(Constrained, KeepsItsPlaceWhenItFreesMemory) {
  require(nested_a());
  request.max_tokens = 100'000;
  Tokens reply(10'000, left);
  reply.push_back(a);
  const Outcome outcome = run(reply);
  EXPECT_EQ(std::ranges::count(outcome.tokens, right), 10'000);
  EXPECT_EQ(outcome.finish, FinishReason::stop);
  EXPECT_NE(run(Tokens(50'000, left)).error.find("nests too deeply"), std::string::npos);
}

TEST_F(Constrained, FailsWhenAmbiguityTakesTooLong) {
  const NodeId tree = graph.declare();
  graph.define(tree, graph.text("b", graph.fork(graph.call(tree, tree), kDone)));
  require(tree);
  request.min_tokens = request.max_tokens = 100'000;
  const Outcome outcome = run();
  EXPECT_GT(outcome.tokens.size(), 100);
  EXPECT_NE(outcome.error.find("too ambiguous"), std::string::npos);

  prepares_masks = true;
  const Outcome in_turns = run();
  EXPECT_GT(turns, 10);
  EXPECT_EQ(in_turns.tokens, outcome.tokens);
  EXPECT_EQ(in_turns.error, outcome.error);
}

TEST_F(Constrained, ReplaysALongReplyInTurns) {
  require(nested_a());
  request.max_tokens = 10'002;
  Tokens reply(10'000, left);
  reply.push_back(a);
  prepares_masks = true;
  EXPECT_EQ(run(reply).tokens.back(), right);
  EXPECT_GT(turns, 1);
}

TEST_F(Constrained, SurvivesAnyDamageToTheEncoding) {
  require(graph.repeat(graph.token(marker, graph.repeat(graph.text("(a)"), {1, 2})), {1}));
  const std::string sound = request.grammar;
  std::mt19937 random(1);
  int refused = 0;
  for (std::size_t place = 0; place < sound.size(); ++place) {
    for (const unsigned value : {0U, 1U, 255U, static_cast<unsigned>(random() % 16)}) {
      request.grammar = sound;
      request.grammar[place] = static_cast<char>(value);
      refused += run().finish == FinishReason::error ? 1 : 0;
    }
    request.grammar = sound.substr(0, place + 1);
    EXPECT_EQ(run().finish == FinishReason::error, place + 1 < sound.size());
  }
  EXPECT_GT(refused, std::ssize(sound));
}

TEST_F(Constrained, NeedsAVocabulary) {
  require(letters());
  grammars = std::make_unique<grammar::GrammarCache>(std::vector<std::string>{});
  EXPECT_EQ(run().error, "structured output needs the model's tokenizer");
}

}  // namespace
}  // namespace cleave::sampling
