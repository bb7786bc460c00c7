#!/usr/bin/env bash
# Installs into .tools/ what some tests need beyond pip. Without it, those tests skip.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ ! -d .tools/npm/node_modules/@octokit/webhooks-examples ]; then
    npm install --silent --ignore-scripts --prefix .tools/npm @octokit/webhooks-examples@7.6.1
fi

if [ ! -x .tools/conda/bin/actionlint ] || [ ! -x .tools/conda/bin/gitea ]; then
    conda=$(command -v micromamba || command -v conda) || {
        echo "actionlint and Gitea come from conda-forge: install micromamba or conda." >&2
        exit 1
    }
    "$conda" create --quiet --yes --prefix "$PWD/.tools/conda" --override-channels \
        --channel conda-forge actionlint=1.7.12 gitea=1.25.5
fi
