# Compares the kernels that a pull request compiles to, with no GPU, for comment.yml to post.
# It runs the pull request's code, so it has no secrets and a read-only token.
name: Inspect

on:
  pull_request:
    types: [opened, synchronize, reopened, edited]
  merge_group:

permissions: {}

concurrency:
  group: inspect-${{ github.ref }}-${{ github.event.action != 'edited' || github.event.changes.base != null }}
  cancel-in-progress: true

jobs:
  inspect:
    name: Inspect
    if: github.event.action != 'edited' || github.event.changes.base != null
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install triton numpy pytest '.[kernels]'
      - name: Cache compiles
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: |
            ${{ runner.temp }}/cache/*
            !${{ runner.temp }}/cache/overlays
          key: kernelwatch-inspect-${{ github.sha }}
          restore-keys: kernelwatch-inspect-

      - name: Inspect
        env:
          BASE: ${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref) }}
          HEAD: ${{ github.event.merge_group.head_sha || github.event.pull_request.head.sha }}
          KERNELWATCH_CACHE_DIR: ${{ runner.temp }}/cache
        # Exit status 1 is a verdict, which the commit status carries.
        run: kernelwatch inspect "$BASE" "$HEAD" --script tests/kernels/launch_everything.py --arch sm_89,sm_90,sm_100,sm_120 --budget 1200 --base-with @pins --head-with @pins --out "$RUNNER_TEMP/report" || [ $? -eq 1 ]

      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: comparison-inspect.0.attempt-${{ github.run_attempt }}
          path: ${{ runner.temp }}/report/comparison.json
          retention-days: 7
