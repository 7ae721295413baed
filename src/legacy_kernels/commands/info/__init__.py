"""`legacy-kernels info`: what is installed, and whether ColabFold will use it."""
