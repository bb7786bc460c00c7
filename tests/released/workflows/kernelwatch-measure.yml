# Measures a pull request or a merge-queue entry, and uploads the result for kernelwatch-comment.yml to post.
# It runs the pull request's code on your GPU, so it has no secrets and a read-only token.
name: kernelwatch Measure

on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: kernelwatch-measure-${{ github.ref }}
  cancel-in-progress: true

jobs:
  measure:
    name: Measure on ${{ matrix.gpu }}, shard ${{ matrix.shard }}
    strategy:
      fail-fast: false
      matrix:
        gpu: [gpu] # one runner label for each GPU model; kernelwatch-comment.yml lists the same
        shard: [1/1] # for two GPUs of a model: [1/2, 2/2]
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Install
        env:
          KERNELWATCH: "kernelwatch"
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$KERNELWATCH"
          # Install here whatever else your benchmarks import, if the runner lacks it.
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Cache Triton's compiles
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/triton
          key: triton-${{ matrix.gpu }}-${{ strategy.job-index }}-${{ github.sha }}
          restore-keys: |
            triton-${{ matrix.gpu }}-${{ strategy.job-index }}-
            triton-${{ matrix.gpu }}-

      - name: Measure
        env:
          BASE: ${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref) }}
          HEAD: ${{ github.event.merge_group.head_sha || github.event.pull_request.head.sha }}
          SHARD: ${{ matrix.shard }}
          TRITON_CACHE_DIR: ${{ runner.temp }}/triton
        # Exit status 1 is a verdict. The commit status carries it, where a label can accept it.
        run: kernelwatch continuous "$BASE" "$HEAD" --shard "$SHARD" --out "$RUNNER_TEMP/report" || [ $? -eq 1 ]

      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: comparison-${{ matrix.gpu }}.${{ strategy.job-index }}
          path: ${{ runner.temp }}/report/comparison.json
          overwrite: true
          retention-days: 7
