#!/usr/bin/env bash
# Tests what scripts/build_release.sh left in dist/release/. It needs a network, but no GPU.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
source=build/release/source
if [[ ! -f dist/release/SHA256SUMS || ! -d $source ]]; then
  echo "error: there is no release to test; run scripts/build_release.sh first." >&2
  exit 1
fi

"$source/scripts/test.sh"
"$source/scripts/test_jax_versions.sh" newest
# That packed the wheel again, so make sure that it tested what is to be released.
"$source/.venv/bin/python" scripts/checks/distribution.py dist/release/*.whl "$source"/dist/*.whl

for end in oldest newest; do
  "$source/build/jax-$end/bin/legacy-kernels" check
done
"${PYTHON:-python3}" scripts/checks/installs.py dist/release/*.whl
