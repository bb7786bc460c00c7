# The tests that need a GPU, which tests.yml skips. It has no secrets and a read-only token.
# A fork's code does not run here until a maintainer has queued or merged it. A fork can edit this
# file too, so the runner still needs the protection that docs/guide.md describes.
name: GPU tests

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpu-tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    name: Test on ${{ matrix.gpu }}
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    strategy:
      fail-fast: false
      matrix:
        gpu: [gpu] # one runner label for each GPU model, as in measure.yml
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: make test-gpu
