# Wakes comment.yml when a label changes. On `pull_request`, a fork's run would wait for
# approval. This trigger does not, so never check out or run anything of the pull request's here.
name: Label

on:
  pull_request_target: # zizmor: ignore[dangerous-triggers] it has no permissions, and only echoes
    types: [labeled, unlabeled]

permissions: {}

jobs:
  wake:
    name: Wake the comment workflow
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - run: echo "The Comment workflow rechecks the accept label."
