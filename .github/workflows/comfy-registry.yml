# Sends a published release to the Comfy registry with its wheels inside, so that ComfyUI-Manager
# installs it without a compiler. It needs the secret COMFY_REGISTRY_TOKEN.
name: Comfy registry

on:
  release:
    types: [published]

permissions:
  contents: read

jobs:
  publish:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: scripts/name-repository.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - run: gh release download "$GITHUB_REF_NAME" --pattern '*.whl' --dir wheels
        env:
          GH_TOKEN: ${{ github.token }}
      - run: pipx run comfy-cli --skip-prompt --no-enable-telemetry node publish --token "$TOKEN"
        env:
          TOKEN: ${{ secrets.COMFY_REGISTRY_TOKEN }}
