"""A file for each op, shared with its backward pass. docs/kernels.md says how to add one."""
