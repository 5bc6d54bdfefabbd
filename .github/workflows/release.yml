# Builds wheels for a version tag, and attaches them and the ComfyUI node pack to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-2022, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: scripts/name-repository.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        shell: bash
      # Linux wheels are built in a container, which gets its CUDA as pyproject.toml says.
      - if: runner.os == 'Windows'
        uses: Jimver/cuda-toolkit@v0.2.24
        with:
          cuda: 12.8.1
          method: network
          sub-packages: '["nvcc", "cudart", "thrust", "visual_studio_integration"]'
      - uses: pypa/cibuildwheel@v3.2.1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  release:
    # Also after a failure, so that one system does not hold back the others' wheels.
    if: ${{ !cancelled() && github.ref_type == 'tag' }}
    needs: wheels
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: wheels
          merge-multiple: true
      - run: scripts/name-repository.sh "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - run: scripts/draft-release.sh "$GITHUB_REF_NAME" "${{ needs.wheels.result }}"
        env:
          GH_TOKEN: ${{ github.token }}
