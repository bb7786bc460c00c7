# All that runs by the clock. GitHub disables a public repository's scheduled workflow after 60 quiet
# days, with its other triggers, so no other file has a schedule. history.yml enables it again.
name: Schedule

on:
  schedule:
    - cron: "17 3 * * *"
    - cron: "7,22,37,52 * * * *"
  workflow_dispatch:

permissions: {}

jobs:
  history:
    name: Record the commits that a dropped run or the budget left behind
    if: github.event.schedule == '17 3 * * *'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      actions: write # to start the other workflow
    steps:
      - name: Start
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh workflow run history.yml --repo "$GITHUB_REPOSITORY"

  # label.yml does not run on a pull request that has a conflict, or that deletes it.
  label:
    name: Recheck the accept labels
    # A private repository pays for its minutes, so there it runs only at night.
    if: github.event.repository.visibility == 'public' || github.event.schedule != '7,22,37,52 * * * *'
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
