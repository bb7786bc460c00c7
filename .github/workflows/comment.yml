# Posts what the other workflows found. It can write to pull requests, so it runs only the default branch's
# code, on a hosted runner, and reads the uploaded comparison as untrusted data.
name: Comment

on:
  workflow_run: # zizmor: ignore[dangerous-triggers] nothing from the pull request is run
    workflows: [Measure, Inspect, Label]
    types: [requested, completed]

permissions: {}

jobs:
  comment:
    name: Post the result for ${{ matrix.gpu }}
    if: >-
      github.event.workflow_run.name == 'Measure' && github.event.action == 'completed' &&
      github.event.workflow_run.conclusion != 'skipped'
    strategy:
      fail-fast: false
      matrix:
        gpu: [gpu] # as in measure.yml
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      actions: read # to download the other run's artifacts
      contents: read
      pull-requests: write # to comment
      statuses: write # to set the commit status
    env:
      GPU: ${{ matrix.gpu }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -c constraints.txt .

      # The next three steps may fail: the last one then posts that there is no result.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: comparison-${{ matrix.gpu }}.*
          path: ${{ runner.temp }}/shards
      - name: Merge the shards
        continue-on-error: true
        run: |
          kernelwatch merge "$RUNNER_TEMP/shards" --out "$RUNNER_TEMP/report" > /dev/null || true
          cp "$RUNNER_TEMP/report/report.html" "$RUNNER_TEMP/report-$GPU-$GITHUB_RUN_ATTEMPT.html"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        id: report
        continue-on-error: true
        with:
          # The file's name is the artifact's, and a re-run keeps the earlier attempts'.
          path: ${{ runner.temp }}/report-${{ matrix.gpu }}-${{ github.run_attempt }}.html
          archive: false

      - name: Post
        env:
          GITHUB_TOKEN: ${{ github.token }}
          REPORT_URL: ${{ steps.report.outputs.artifact-url }}
        run: kernelwatch comment "$RUNNER_TEMP/report/comparison.json" --name "$GPU" --report-url "$REPORT_URL"

  inspection:
    name: Post the result for ${{ matrix.gpu }}
    if: >-
      github.event.workflow_run.name == 'Inspect' && github.event.action == 'completed' &&
      github.event.workflow_run.conclusion != 'skipped'
    strategy:
      fail-fast: false
      matrix:
        gpu: [inspect] # its status is named so, in place of a GPU
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      actions: read # to download the other run's artifacts
      contents: read
      pull-requests: write # to comment
      statuses: write # to set the commit status
    env:
      GPU: ${{ matrix.gpu }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -c constraints.txt .

      # The next three steps may fail: the last one then posts that there is no result.
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: comparison-${{ matrix.gpu }}.*
          path: ${{ runner.temp }}/shards
      - name: Merge the shards
        continue-on-error: true
        run: |
          kernelwatch merge "$RUNNER_TEMP/shards" --out "$RUNNER_TEMP/report" > /dev/null || true
          cp "$RUNNER_TEMP/report/report.html" "$RUNNER_TEMP/report-$GPU-$GITHUB_RUN_ATTEMPT.html"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        id: report
        continue-on-error: true
        with:
          # The file's name is the artifact's, and a re-run keeps the earlier attempts'.
          path: ${{ runner.temp }}/report-${{ matrix.gpu }}-${{ github.run_attempt }}.html
          archive: false

      - name: Post
        env:
          GITHUB_TOKEN: ${{ github.token }}
          REPORT_URL: ${{ steps.report.outputs.artifact-url }}
        run: kernelwatch comment "$RUNNER_TEMP/report/comparison.json" --name "$GPU" --report-url "$REPORT_URL"

  label:
    name: Recheck the accept label
    # A fork's run may wait for approval, so its request is enough.
    if: >-
      github.event.workflow_run.name == 'Label' && (github.event.action == 'completed' ||
      github.event.workflow_run.head_repository.full_name != github.repository)
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write # to edit the comment
      statuses: write # to set the commit status
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -c constraints.txt .
      - name: Recheck
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: kernelwatch comment --recheck-label
