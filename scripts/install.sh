#!/usr/bin/env bash
# Builds the wheel into dist/ and installs it into .venv, recompiling only what changed.
#
#   scripts/install.sh [EXTRA]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
python=.venv/bin/python
pip=("$python" -m pip --disable-pip-version-check --quiet)

if ! "${pip[@]}" --version &>/dev/null; then
  "${PYTHON:-python3}" -m venv --clear .venv
fi
PATH=$PWD/.venv/bin:$PATH

# The build tools live in .venv because an isolated build's paths change from run to run, and
# CMake would start afresh each time.
if ! cmp -s pyproject.toml .venv/build-requirements-of.toml; then
  echo "Installing the build tools into .venv"
  "${pip[@]}" install build
  for query in build_system_requires 'get_requires_for_build("wheel")'; do
    "$python" -I -c "import build; print(*build.ProjectBuilder('.').$query, sep='\n')" \
      >.venv/build-requirements.txt
    "${pip[@]}" install build -r .venv/build-requirements.txt
  done
  cp pyproject.toml .venv/build-requirements-of.toml
fi

rm -f dist/colabfold_legacy_kernels-*.whl
"$python" -I -m build --wheel --no-isolation --skip-dependency-check --outdir dist \
  -Cbuild-dir=build/wheel -Ccmake.define.LK_WARNINGS_AS_ERRORS="${LK_WARNINGS_AS_ERRORS:-ON}"

wheel=$(echo dist/colabfold_legacy_kernels-*.whl)
echo "Installing $wheel into .venv"
# pip keeps an installed package of the same version unless forced, and forcing it would
# reinstall the dependencies too.
"${pip[@]}" install --force-reinstall --no-deps "$wheel"
"${pip[@]}" install "$wheel${1:+[$1]}"

if [[ ${1:-} == test ]]; then
  scripts/install_newer_client.sh
  scripts/install_gpu_compiler.sh "$python"
fi
