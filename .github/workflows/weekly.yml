name: Weekly

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - name: Build the wheel
        run: scripts/install.sh
      - name: Test on the newest jax and jaxlib
        run: scripts/test_jax_versions.sh newest
      - name: Check every kernel on them
        run: build/jax-newest/bin/legacy-kernels check
      - name: Try the documented installs against today's PyPI
        run: python scripts/checks/installs.py dist/*.whl

  clients:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
      - name: Build the wheel
        run: scripts/install.sh
      - name: Test AlphaPulldown, ColabDesign and AlphaFold 3
        run: scripts/test_clients.sh --cost

  architectures:
    uses: ./.github/workflows/architectures.yml
