# Measures what lands on the main branch, confirms new regressions, opens an issue for each commit
# that caused one, and publishes the dashboard. Set the repository's Pages source to GitHub Actions.
name: kernelwatch History

on:
  push:
    branches: ["main"]
  schedule:
    - cron: "17 3 * * *" # for commits that a dropped run or the budget left behind
  workflow_dispatch:

permissions: {}

concurrency:
  group: kernelwatch-history
  cancel-in-progress: false

env:
  KERNELWATCH_HISTORY_BRANCH: kernelwatch-history

jobs:
  record:
    name: Record on ${{ matrix.gpu }}
    strategy:
      fail-fast: false
      matrix:
        gpu: [gpu] # one runner label for each GPU model
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 120
    permissions:
      contents: write # to push to the history's branch
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: true # for that push

      - name: Install
        env:
          KERNELWATCH: "kernelwatch"
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$KERNELWATCH"
          # Install here whatever else your benchmarks import, if the runner lacks it.
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      # Exit status 1 is a finding, which the dashboard and the issues carry.
      - name: Measure
        run: kernelwatch run --budget 2400 || [ $? -eq 1 ]
      - name: Confirm
        run: kernelwatch confirm --budget 1800 || [ $? -eq 1 ]

  report:
    name: Open issues and build the dashboard
    needs: record
    if: ${{ !cancelled() }} # one GPU's fault must not hide the others' results
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
      built: ${{ steps.upload.outcome }}
    permissions:
      contents: write # to keep each issue's address in the history
      issues: write # to open them
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: true # to fetch and push the history's branch
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.12"
      - name: Install
        env:
          KERNELWATCH: "kernelwatch"
        run: pip install "$KERNELWATCH"

      - name: Open issues
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: kernelwatch alert
      - name: Build the dashboard
        id: build
        if: ${{ !cancelled() }}
        run: kernelwatch publish --out "$RUNNER_TEMP/site"
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: upload
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        with:
          path: ${{ runner.temp }}/site

  deploy:
    name: Deploy the dashboard
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.built == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      pages: write # to deploy
      id-token: write # to prove where the deployment comes from
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: deploy
