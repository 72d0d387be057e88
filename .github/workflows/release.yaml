# A tag such as v0.3.0 makes a draft release. Every step that builds is a script in release/.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PROJECT_URL: ${{ github.server_url }}/${{ github.repository }}
  # Set the repository variable PACKAGER to "Name <address>". Unset, the last commit's committer is used.
  PACKAGER: ${{ vars.PACKAGER }}
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      matrix:
        include:
          # The packages are linked to the C library that they are built with, and the runners' own is too new.
          - {runner: ubuntu-24.04, container: "rust:1.95-bookworm", target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm", target: aarch64-unknown-linux-gnu}
          - {runner: macos-latest, target: aarch64-apple-darwin}
          - {runner: macos-latest, target: x86_64-apple-darwin}
          - {runner: windows-latest, target: x86_64-pc-windows-msvc}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep "^version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - if: runner.os == 'Linux'
        run: |
          apt-get update && apt-get install --yes dpkg-dev rpm
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: release/build "$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  assemble:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Install helm, syft and buildah
        run: |
          "$CONDA/bin/conda" create --yes --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" kubernetes-helm syft
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
          sudo apt-get update && sudo apt-get install --yes buildah
      - run: release/assemble "$PROJECT_URL/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist
      - if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
