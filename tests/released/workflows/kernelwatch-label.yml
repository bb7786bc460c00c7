# Wakes kernelwatch-comment.yml when a label changes. It cannot act itself: a fork's token is read-only.
name: kernelwatch Label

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
