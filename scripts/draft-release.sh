#!/usr/bin/env bash
# Drafts a release of the wheels in wheels/, and of the node pack with those wheels inside.
# Usage: draft-release.sh TAG RESULT, where RESULT is `success` if every system's build passed.
set -euo pipefail
tag=$1 result=$2

compgen -G 'wheels/*.whl' >/dev/null || { echo "No system built a wheel." >&2; exit 1; }
notes="For ComfyUI, unpack headscope-comfyui.zip into custom_nodes; see docs/install.md."
[ "$result" = success ] || notes+=" Some systems' builds failed, and their wheels are missing."

pack=$(mktemp -d)/headscope
mkdir "$pack"
git ls-files -z | xargs -0 cp --parents --target-directory "$pack" wheels/*.whl
python3 -m zipfile --create headscope-comfyui.zip "$pack"
gh release create "$tag" wheels/*.whl headscope-comfyui.zip --draft --notes "$notes"
