name: Set up
description: Installs Python and restores the toolchain and the compiler cache, on a runner hosted by GitHub.

inputs:
  cache:
    description: Whether to keep both between runs.
    default: "true"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - if: inputs.cache == 'true'
      uses: actions/cache@v5
      with:
        path: ~/.cache/legacy-kernels
        # A saved cache is never added to, and the jobs fetch different tools.
        key: toolchain-${{ github.job }}-${{ hashFiles('third_party/*.py') }}
    - if: inputs.cache == 'true'
      uses: actions/cache@v5
      with:
        path: ~/.cache/ccache
        key: ccache-${{ github.job }}-${{ strategy.job-index }}-${{ hashFiles('kernels/**') }}
        restore-keys: ccache-${{ github.job }}-${{ strategy.job-index }}-
    - if: inputs.cache == 'true'
      shell: bash
      run: |
        sudo apt-get update && sudo apt-get install --yes ccache
        printf 'CMAKE_%s_COMPILER_LAUNCHER=ccache\n' CXX CUDA >>"$GITHUB_ENV"
