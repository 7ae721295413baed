#!/usr/bin/env bash
# Tests the wheel in dist/ under the clients other than ColabFold, each on the JAX that it pins.
# With --cost it also models their speed and memory.
#
#   scripts/test_clients.sh [--cost]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
wheel=$(echo dist/colabfold_legacy_kernels-*.whl)
export JAX_PLATFORMS=cpu

# install NAME PYTHON PACKAGE... leaves the environment's interpreter in $python.
install() {
  python=build/clients-$1/bin/python
  [[ -x $python ]] || "$(.venv/bin/python third_party/toolchain.py --print "$2")" -m venv "build/clients-$1"
  local pip=("$python" -m pip --disable-pip-version-check --quiet install)
  "${pip[@]}" "$wheel" pytest pytest-xdist hypothesis "${@:3}"
  "${pip[@]}" --force-reinstall --no-deps "$wheel"
}

install alphafold2 alphapulldown_python jax==0.5.3 "numpy<2" alphapulldown==2.11.0 colabdesign==1.1.1
"$python" -m legacy_kernels check --emulator --cc 75 | tail -n 1
"$python" -m pytest -q -n 2 tests/other_clients/test_{deepmind,colabdesign}.py

install alphafold3 alphafold3_python jax==0.10.2 alphafold3-colabfold==3.1.21 dm-haiku rdkit \
  tokamax==0.0.12 colabdesign==1.1.1
"$python" -m pip --disable-pip-version-check --quiet install --no-deps colabfold-kernels==0.11.1
# Its model cannot be imported without these lists of sugars, which no test reads.
"$python" - <<'PYTHON'
import pathlib, pickle, alphafold3.constants as constants
sets = pathlib.Path(constants.__path__[0], "converters/chemical_component_sets.pickle")
sets.write_bytes(pickle.dumps(dict.fromkeys(("glycans_linking", "glycans_other"), frozenset())))
PYTHON
"$python" -m pytest -q tests/other_clients/test_alphafold3.py

if [[ ${1:-} == --cost ]]; then
  scripts/install_gpu_compiler.sh "$python"
  for client in design pairformer; do
    PYTHONPATH=build/clients-alphafold3/gpu-compiler "$python" benchmarks/client_cost.py "$client"
  done
fi
