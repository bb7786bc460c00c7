# Measures a pull request or a merge-queue entry, and uploads the result for comment.yml to post.
# It runs the pull request's code on your GPU, so it has no secrets and a read-only token.
name: Measure

on:
  pull_request:
    types: [opened, synchronize, reopened, edited]
  merge_group:

permissions: {}

concurrency:
  # An edit of the title or the text measures nothing, so it must cancel nothing.
  group: measure-${{ github.ref }}-${{ github.event.action != 'edited' || github.event.changes.base != null }}
  cancel-in-progress: true

jobs:
  measure:
    name: Measure on ${{ matrix.gpu }}, shard ${{ matrix.shard }}
    if: github.event.action != 'edited' || github.event.changes.base != null
    strategy:
      fail-fast: false
      matrix:
        gpu: [gpu] # one runner label for each GPU model; comment.yml lists the same
        shard: [1/1] # for two runners of a model: [1/2, 2/2]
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
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          # It sees the packages of the runner's python3, even if that is itself in a venv.
          packages=$("$RUNNER_TEMP/venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
          python3 -c '
          import sys
          for folder in sys.path:
              if folder.endswith("-packages"):
                  print(f"import site; site.addsitedir({folder!a})")
          ' > "$packages/runner.pth"
          "$RUNNER_TEMP/venv/bin/pip" install '.[kernels]'
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      # A pull request can restore only its own cache, and what history.yml saved on its base.
      - name: Cache compiles and builds
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          # Another version of torch would take gigabytes, and pip keeps its own downloads.
          path: |
            ${{ runner.temp }}/cache/*
            !${{ runner.temp }}/cache/overlays
          key: kernelwatch-${{ matrix.gpu }}-${{ strategy.job-index }}-${{ github.sha }}
          restore-keys: |
            kernelwatch-${{ matrix.gpu }}-${{ strategy.job-index }}-
            kernelwatch-${{ matrix.gpu }}-

      - name: Measure
        env:
          BASE: ${{ github.event.merge_group.base_sha || format('origin/{0}', github.base_ref) }}
          HEAD: ${{ github.event.merge_group.head_sha || github.event.pull_request.head.sha }}
          SHARD: ${{ matrix.shard }}
          KERNELWATCH_CACHE_DIR: ${{ runner.temp }}/cache
          TRITON_CACHE_DIR: ${{ runner.temp }}/cache/triton
        # Exit status 1 is a verdict. The commit status carries it, where a label can accept it.
        # If the change moves a pin of torch or a compiler, @pins installs each side's own version.
        run: kernelwatch continuous "$BASE" "$HEAD" --shard "$SHARD" --base-with @pins --head-with @pins --out "$RUNNER_TEMP/report" || [ $? -eq 1 ]

      # A re-run keeps the earlier attempts' artifacts. `kernelwatch merge` takes each shard's latest.
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: comparison-${{ matrix.gpu }}.${{ strategy.job-index }}.attempt-${{ github.run_attempt }}
          path: ${{ runner.temp }}/report/comparison.json
          retention-days: 7
