name: GPU

# Never on a pull request, which would run a stranger's code on the runner.
on:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 2"
  workflow_dispatch:

permissions:
  contents: read

# Timings need the card to themselves.
concurrency:
  group: gpu

jobs:
  gpu:
    # Without a runner the job would wait for a day and then fail.
    if: vars.GPU_RUNNER == 'true' || github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check, test, sanitize and time the kernels
        run: scripts/test_gpu.sh
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: gpu-reports
          path: build/gpu/
