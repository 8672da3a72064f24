#pragma once

#include "cpu/workers.hpp"
#include "tensor/device.hpp"

// The operations of Device that have a file of their own. Each spreads its kernels over the threads.
namespace cleave::cpu {

std::int64_t page_bytes(const KernelTable& kernels, KvShape shape);
void store_kv(Workers& workers, Tensor keys, Tensor values, const PagedKv& cache);
void attention(Workers& workers, const AttentionArgs& args);

void select_top_k(Workers& workers, const IndexerTopK& indexer);
void latent_attention(Workers& workers, const LatentAttentionArgs& args);
void gated_pool(Workers& workers, const GatedPoolArgs& args);
void hc_pre(Workers& workers, const HcPreArgs& args);
void hc_post(Workers& workers, Tensor update, Tensor coefficients, Tensor streams);

void short_convolution(Workers& workers, const ShortConvolutionArgs& args);
void delta_rule(Workers& workers, const DeltaRuleArgs& args);

Routes choose_experts(Workers& workers, const ChoiceArgs& args);
// These give each range of the RouteTable to one thread.
void dispatch(Workers& workers, const DispatchArgs& args);
void combine(Workers& workers, const CombineArgs& args);
void combine_range(const Workers& workers, const CombineArgs& args, int range, Workspace& workspace);

}  // namespace cleave::cpu
