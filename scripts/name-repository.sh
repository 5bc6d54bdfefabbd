#!/usr/bin/env bash
# Adds the repository's address to pyproject.toml, for a release. The Comfy registry requires it.
set -euo pipefail
printf '\n[project.urls]\nRepository = "%s"\n' "${1:?usage: name-repository.sh URL}" >>pyproject.toml
