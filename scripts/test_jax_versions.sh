#!/usr/bin/env bash
# Tests the wheel in dist/ under other releases of JAX. The tests marked jax_versions run at both
# ends of the supported range: the oldest JAX on the oldest Python, and the newest JAX release on a
# Python new enough for it. Those marked colab run on Colab's JAX and Python, with ColabFold.
#
#   scripts/test_jax_versions.sh [oldest] [newest] [colab]    by default, oldest and colab
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
wheel=$(echo dist/colabfold_legacy_kernels-*.whl)

(($#)) || set -- oldest colab
for name; do
  if [[ ! $name =~ ^(oldest|newest|colab)$ ]]; then
    echo "error: an environment is oldest, newest or colab, not $name." >&2
    exit 2
  fi
  environment=build/jax-$name
  base_python=$(.venv/bin/python third_party/toolchain.py --print "${name}_python")
  python=$environment/bin/python
  pip=("$python" -m pip --disable-pip-version-check)
  if [[ ! $python -ef $base_python ]] || ! "${pip[@]}" --version &>/dev/null; then
    "$base_python" -m venv --clear "$environment"
  fi

  if [[ $name == newest ]]; then
    # Asked for by number, so that a Python too old for it is an error and not a quiet downgrade.
    jax=$("${pip[@]}" index versions --ignore-requires-python jax | sed -n 's/^jax (\(.*\))$/\1/p')
  else
    jax=$(cd third_party && "$base_python" -B -c "import pins; print(pins.${name^^}_JAX)")
  fi
  packages=("jax==$jax" pytest pytest-xdist hypothesis)
  marker=jax_versions
  if [[ $name == colab ]]; then
    # Its extra would bring the published wheel if ours had the other version number.
    packages+=(colabfold==1.6.3 alphafold-colabfold==2.3.20 ipykernel nbclient py3Dmol)
    marker=colab
  fi

  echo "Testing with jax $jax on $("$python" --version)"
  "${pip[@]}" install --quiet --force-reinstall --no-deps "$wheel"
  "${pip[@]}" install --quiet "$wheel" "${packages[@]}"
  [[ $name != newest ]] || scripts/install_gpu_compiler.sh "$python"
  # Collecting the other files would need the whole test extra.
  mapfile -t files < <(grep -rl --include='test_*.py' "mark\.$marker" tests)
  "$python" -m pytest -q -n 2 -m "$marker" "${files[@]}"
done
