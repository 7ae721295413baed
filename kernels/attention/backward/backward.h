// FlashAttention's backward pass, which recomputes the weights: parameters and launcher.
//
// With P = 2^(logit * log2(e) - lse) over the live keys and delta = out . dout for each query,
//   dS = P * (dout . v - delta)
//   dq = scale * dS k      dk = scale * transpose(dS) q      dv = transpose(P) dout
//   dbias = the sum of dS over the batch
//
// Three launches need no scratch memory. prepare_kernel.h leaves a few terms for each query in dq,
// key_kernel.h makes dk and dv, and query_kernel.h makes dbias and replaces the terms by dq. The
// last two both work out dS, which is seven matrix products where five would do. In return dq needs
// no atomics, for which it would need an fp32 copy, and only dbias can vary between runs.
#pragma once

#include "attention/attention.h"

namespace lk {

struct AttentionBackwardParams {
  AttentionShape shape;
  HeadTensor<const Half> query;
  HeadTensor<const Half> key;
  HeadTensor<const Half> value;
  HeadTensor<const Half> out;
  HeadTensor<const Half> dout;
  HeadTensor<Half> dquery;
  HeadTensor<Half> dkey;
  HeadTensor<Half> dvalue;
  const Half* bias;         // [heads, queries, keys], dense
  const uint8_t* key_mask;  // [batch, keys], dense; not 0 for a live key
  const float* lse_log2;    // [batch, heads, queries], dense
  float* dbias;             // as the bias; may be null
  bool want_dbias;          // if not, a dbias that is there is only zeroed
  float scale;
  AttentionForm form = {};
  HeadTensor<const Half> remainder = {};  // of out, as the forward pass gives it; may be null
};

// Needs at least one key and one result that is not empty. Throws InvalidArgument, before any
// launch, for a shape that it cannot serve.
template <class Arch>
void launch_attention_backward(const AttentionBackwardParams& params, Stream stream);

}  // namespace lk
