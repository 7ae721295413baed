#!/usr/bin/env bash
# Checks, tests, sanitizes and times the kernels on this machine's GPU, and fails if JAX has none.
# It adds jax[cuda12] to .venv, and leaves its reports in build/gpu/.
#
#   scripts/test_gpu.sh [check] [tests] [sanitize] [bench] [check-model] [bench-model]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
out=build/gpu

sanitize() {
  local sanitizer tool status=0
  sanitizer=$(python third_party/toolchain.py --print compute_sanitizer) || return
  # initcheck is left out: it reports the host's copies of results that no kernel has to write.
  for tool in memcheck racecheck synccheck; do
    # JAX's own allocator carves arrays out of one block, inside which no overrun would show.
    XLA_PYTHON_CLIENT_ALLOCATOR=platform "$sanitizer" --tool "$tool" --error-exitcode 1 \
      legacy-kernels check "$@" || status=1
  done
  return $status
}

run_stage() {
  case $1 in
    check) legacy-kernels check ;;
    tests) python -m pytest -k gpu --junitxml "$out/tests.xml" ;;
    sanitize) sanitize ;;
    bench) legacy-kernels bench --output "$out" ;;
    check-model) legacy-kernels check --model && sanitize --model ;;
    bench-model) legacy-kernels bench --model --output "$out" ;;
  esac
}

(($#)) || set -- check tests sanitize bench check-model bench-model
for stage; do
  if [[ ! $stage =~ ^(tests|sanitize|(check|bench)(-model)?)$ ]]; then
    echo "error: a stage is check, tests, sanitize, bench, check-model or bench-model, not $stage." >&2
    exit 2
  fi
done

scripts/install.sh test
PATH=$PWD/.venv/bin:$PATH
jax=$(python -c 'import jax; print(jax.__version__)')
python -m pip --disable-pip-version-check --quiet install "jax[cuda12]==$jax"

# Without one, the check would pass on the emulator and pytest would skip its way to success.
if ! python -c 'import jax; print(*(gpu.device_kind for gpu in jax.devices("cuda")))'; then
  echo "error: JAX has no CUDA device; .venv/bin/legacy-kernels info may say why." >&2
  exit 1
fi

rm -rf "$out"
mkdir -p "$out"
# Time on a card is scarce, so one stage's failure does not stop the others.
failed=()
for stage; do
  run_stage "$stage" 2>&1 | tee "$out/$stage.log" || failed+=("$stage")
done
if ((${#failed[@]})); then
  echo "error: these stages failed: ${failed[*]}. Their logs are in $out." >&2
  exit 1
fi
