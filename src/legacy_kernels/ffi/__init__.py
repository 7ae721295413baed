"""Every op's definition. Calling one makes its FFI call; docs/ffi.md gives the contracts.

    (out,) = ffi.layer_norm(ffi.Target(75), x, scale, offset, eps=1e-5)

op.py explains the notation. JAX is imported only by a call.
"""

import numpy as np

from legacy_kernels.ffi.op import Op, RefusedCall, define
from legacy_kernels.ffi.target import Target

__all__ = ["OPS", "Op", "RefusedCall", "Target"]

_QKV = "q[N,H,Sq,D] k[N,H,Sk,D] v[N,H,Sk,D] bias[H,Sq,Sk] kmask:u8[N,Sk]"
attention = define(
    "attention",
    _QKV,
    "out[N,H,Sq,D] lse:f32[N,H,Sq]??",
    alias="q",
    scale=np.float32,
)
attention_bwd = define(
    "attention_bwd",
    f"{_QKV} out[N,H,Sq,D] dout[N,H,Sq,D] lse:f32[N,H,Sq]",
    "dq[N,H,Sq,D] dk[N,H,Sk,D] dv[N,H,Sk,D] dbias:f32[H,Sq,Sk]?want_dbias",
    scale=np.float32,
)

_PACKED = "p[X,Y,G,H,D] bias[H,S,S] kmask:u8[N,S] gate_bias[H,D]"
attention_packed = define(
    "attention_packed",
    _PACKED,
    "out[X,Y,H,D]",
    scale=np.float32,
    column=bool,
)
attention_packed_trim = define(
    "attention_packed_trim",
    f"{_PACKED} lims:i32[N+1]",
    "out[X,Y,H,D]",
    scale=np.float32,
    column=bool,
)

layer_norm = define(
    "layer_norm",
    "x[M,C] scale:f32[C] offset:f32[C]",
    "out[M,C]",
    alias="x",
    eps=np.float32,
)
gated_dual_proj = define(
    "gated_dual_proj",
    "x[M,K] wp[K,N] bp[N] wg[K,N] bg[N] mask[M]",
    "out[M,N]",
    activation=np.int64,
)
ln_gated_dual_proj = define(
    "ln_gated_dual_proj",
    "x[M,K] s:f32[K] o:f32[K] wpT[P,K] bp[P] wgT[P,K] bg[P] mask[M]",
    "left[P/2,M] right[P/2,M]",
    eps=np.float32,
)
trimul_epilogue = define(
    "trimul_epilogue",
    "x_cm:f32[C,M] x[M,A] s_in:f32[A] o_in:f32[A] s:f32[C] o:f32[C] "
    "woT[O,C] bo[O] wgT[O,A] bg[O] keep[M]?has_keep",
    "out[M,O]",
    alias="x",
    eps=np.float32,
    add_input=bool,
)
ln_projection = define(
    "ln_projection",
    "x[M,K] s:f32[K] o:f32[K] wT[n,K]? wbT[heads,K]? keep[M]?has_keep",
    "p[M,n]? bias[heads,M]?",
    eps=np.float32,
    n=np.int64,
    heads=np.int64,
)
output_projection = define(
    "output_projection",
    "x[M,K] wT[N,K] b[N] residual[M,N]?has_residual keep[M]?has_keep",
    "out[M,N]",
    alias="residual",
)
transition = define(
    "transition",
    "x[M,C] s:f32[C] o:f32[C] w1T[H,C] b1[H] w2T[H/64,C,64] b2[C] keep[M]?has_keep",
    "out[M,C]",
    alias="x",
    eps=np.float32,
    add_input=bool,
)
opm_update = define(
    "opm_update",
    "lhs[B,K] t[K,D,F] bias:f32[F] norm:f32[B,D] residual[B,D,F]?has_residual keep[B*D]?has_keep",
    "out[B,D,F]",
    alias="residual",
    eps=np.float32,
)
opm_outer = define("opm_outer", "left[16,B,C] right[16,D,32] wT[F,C*32]", "out[B,D,F]")

_GROUPED_QKV = "q[B,Sq,H,D] k[B,Sk,G,D] v[B,Sk,G,D] bias[Bb,Hb,Sq,Sk]? kmask:u8[B,Sk]?"
dot_product_attention = define(
    "dot_product_attention",
    _GROUPED_QKV,
    "out[B,Sq,H,D] lse:f32[B,H,Sq]? remainder[B,Sq,H,D]??",
    alias="q",
    scale=np.float32,
    is_causal=bool,
)
dot_product_attention_bwd = define(
    "dot_product_attention_bwd",
    f"{_GROUPED_QKV} out[B,Sq,H,D] dout[B,Sq,H,D] lse:f32[B,H,Sq] remainder[B,Sq,H,D]??",
    "dq[B,Sq,H,D] dk[B,Sk,G,D] dv[B,Sk,G,D] dbias:f32[Bb,Hb,Sq,Sk]?",
    scale=np.float32,
    is_causal=bool,
)

_GATED = "x[M,K] wg[K,N] wp[K,N] bg[N]?has_bias bp[N]?has_bias mask:u8[M]?has_mask"
gated_unit = define("gated_unit", _GATED, "out[M,N]", activation=np.int64)
gated_unit_bwd = define(
    "gated_unit_bwd",
    f"{_GATED} dout[M,N] gains:f32[M]??",
    "dsums[M,2,N]",
    activation=np.int64,
)

norm = define(
    "norm",
    "x:T[G,M,C] residual:T[G,M,C]? scale:T[Gs,C]? offset:T[Go,C]?",
    "out:T[G,M,C] sum:T[G,M,C]?",
    eps=np.float32,
    centred=bool,
)
norm_bwd = define(
    "norm_bwd",
    "x:T[G,M,C] dout:T[G,M,C] dsum:T[G,M,C]? scale:T[Gs,C]?",
    "dx:T[G,M,C] dscale:f32[G,C]? doffset:f32[G,C]? partials:f32[G,P,V,C]?",
    eps=np.float32,
    centred=bool,
)
rope = define(
    "rope",
    "query:T[G,A,S,H,D] key:T[G,Ak,S,Hk,D]? cos:T[Gt,P,D/2] sin:T[Gt,P,D/2] offsets:i32[Go]",
    "query_out:T[G,A,S,H,D] key_out:T[G,Ak,S,Hk,D]?",
    interleaved=bool,
    transposed=bool,
)

OPS = {op.name: op for op in list(globals().values()) if isinstance(op, Op)}
