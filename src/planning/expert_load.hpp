#pragma once

#include <vector>

#include "exchange/wire.hpp"
#include "placement/placement.hpp"

// The load that one token puts on each holder of experts, for estimates of memory and speed.
namespace cleave::planning {

/// What an estimate assumes of the router.
enum class ExpertLoad {
  even,   // tokens choose their experts at random, and an expert's holders divide its work
  worst,  // for each holder, every token chooses as many of its experts as it can
};

/// One holder's load in one layer, for one token.
struct HolderLoad {
  int experts = 0;  // those that a token may choose
  double chosen_routes = 0;
  double shared_routes = 0;
  double rows = 0;  // sent for it: at most one, but tensor-parallel shards send one for each route

  double routes() const { return chosen_routes + shared_routes; }
};

/// By layer, and then by holder as in the Placement.
using HolderLoads = std::vector<std::vector<HolderLoad>>;

HolderLoads holder_loads(const std::vector<placement::ExpertLayer>& layers,
                         const placement::Placement& placement, ExpertLoad load, int shards);

/// The bytes that one token sends through the exchange.
struct Traffic {
  double dispatch = 0;
  double combine = 0;

  double total() const { return dispatch + combine; }
  Traffic& operator+=(const Traffic& other) {
    dispatch += other.dispatch;
    combine += other.combine;
    return *this;
  }
};

Traffic traffic_of(const HolderLoad& held, exchange::wire::Format format);

}  // namespace cleave::planning
