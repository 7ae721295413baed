name: Release

on:
  push:
    tags: ["**"]
  # A rehearsal, which publishes nothing.
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          # Nothing that another run wrote goes into a release.
          cache: "false"
      - name: Build the sdist, and both wheels from it
        run: scripts/build_release.sh ${TAG:+"$TAG"}
        env:
          TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}
      - name: Test them, and try the documented installs
        run: scripts/test_release.sh
      - uses: actions/upload-artifact@v6
        with:
          name: release
          path: dist/release/
          if-no-files-found: error

  architectures:
    uses: ./.github/workflows/architectures.yml

  # The one job that may write. It runs nothing from PyPI or conda-forge.
  publish:
    if: github.event_name == 'push'
    needs: [build, architectures]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: release
          path: dist/release/
      - name: Attach the files to the release
        run: scripts/publish_release.sh "$GITHUB_REF_NAME"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
