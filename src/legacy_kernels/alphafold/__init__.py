"""AlphaFold2's stacks on the kernels, and the hook that puts them under a client's model.

`modules/` and `stack.py` are plain JAX and know no client. docs/accelerate.md describes the design.
"""
