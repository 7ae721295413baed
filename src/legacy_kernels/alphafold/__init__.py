"""AlphaFold2's stacks on the kernels, and the hook that puts them under a client's model.

Only `clients/`, and `seeded.py` for ColabFold, know a client.
docs/accelerate.md describes the design.
"""
