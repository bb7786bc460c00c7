# Wakes comment.yml when a label changes. A pull request can rewrite this file, so nothing that
# it does is believed: that workflow asks GitHub for the labels, and schedule.yml asks again.
name: Label

on:
  pull_request:
    types: [labeled, unlabeled]

permissions: {}

jobs:
  wake:
    name: Wake the comment workflow
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - run: echo "The Comment workflow rechecks the accept label."
