#!/usr/bin/env bash
# Installs XLA's GPU compiler for the tests, into gpu-compiler/ under a Python's prefix. That is
# JAX's CUDA plugin and ptxas, without the gigabytes of libraries that only running would need.
#
#   scripts/install_gpu_compiler.sh PYTHON
set -euo pipefail

python=$1
folder=$("$python" -I -c 'import sys; print(sys.prefix)')/gpu-compiler
jax=$("$python" -I -c 'import importlib.metadata as m; print(m.version("jaxlib"))')

if [[ ! -d $folder/jax_cuda12_pjrt-$jax.dist-info ]]; then
  echo "Installing XLA's GPU compiler into $folder"
  rm -rf "$folder"
  "$python" -m pip --disable-pip-version-check --quiet install --no-deps --target "$folder" \
    "jax-cuda12-pjrt==$jax" "jax-cuda12-plugin==$jax" nvidia-cuda-nvcc-cu12
fi
