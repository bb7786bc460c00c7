# Measures what lands on the main branch, confirms new regressions, opens an issue for each commit
# that caused one, and uploads the dashboard for those who can read the repository.
#
# A public repository also deploys it: set its Pages source to GitHub Actions, or the variable
# KERNELWATCH_PAGES to false. A private one deploys only if that variable is true, because its Pages
# site, with commit subjects and timings, would be public outside GitHub Enterprise Cloud.
name: History

on:
  push:
    branches: [main]
  workflow_dispatch: # schedule.yml starts it every night

permissions: {}

concurrency:
  group: history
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

      # Exit status 1 is a finding, which the dashboard and the issues carry.
      - name: Measure
        env:
          KERNELWATCH_CACHE_DIR: ${{ runner.temp }}/cache
          TRITON_CACHE_DIR: ${{ runner.temp }}/cache/triton
        run: kernelwatch run --budget 2400 || [ $? -eq 1 ]
      - name: Confirm
        env:
          KERNELWATCH_CACHE_DIR: ${{ runner.temp }}/cache
          TRITON_CACHE_DIR: ${{ runner.temp }}/cache/triton
        run: kernelwatch confirm --budget 1800 || [ $? -eq 1 ]

  report:
    name: Open issues and build the dashboard
    needs: record
    if: ${{ !cancelled() }} # one GPU's fault must not hide the others' results
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
      built: ${{ steps.upload.outcome }}
      # A re-run keeps the earlier attempts' artifacts, and deploy-pages refuses two of one name.
      artifact: github-pages-${{ github.run_attempt }}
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
        run: pip install -c constraints.txt .

      - name: Open issues
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: kernelwatch alert
      - name: Build the dashboard
        id: build
        if: ${{ !cancelled() }}
        run: kernelwatch publish --out "$RUNNER_TEMP/site"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        with:
          name: dashboard-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
          retention-days: 7
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: upload
        if: >-
          !cancelled() && steps.build.outcome == 'success' && (vars.KERNELWATCH_PAGES == 'true' ||
          (vars.KERNELWATCH_PAGES != 'false' && github.event.repository.visibility == 'public'))
        with:
          name: github-pages-${{ github.run_attempt }}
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
        with:
          artifact_name: ${{ needs.report.outputs.artifact }}

  schedule:
    name: Enable the schedule after a quiet time
    if: github.event_name == 'push' && github.event.repository.visibility == 'public'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      actions: write # to enable it
    steps:
      - name: Enable
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          workflow="repos/$GITHUB_REPOSITORY/actions/workflows/schedule.yml"
          if [ "$(gh api "$workflow" --jq .state)" = disabled_inactivity ]; then
            gh api --method PUT "$workflow/enable"
          fi
