name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: .github/scripts/check-tag "$GITHUB_REF_NAME"

  test:
    needs: version
    uses: ./.github/workflows/test.yaml

  # An image takes its libraries from the machine that builds it, so nothing is cross-compiled.
  package:
    needs: version
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {architecture: arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      MUSL_TARGET: ${{ matrix.target }}
      # GCC's helpers for atomics on Arm have often failed to link against musl.
      CFLAGS_aarch64_unknown_linux_musl: -mno-outline-atomics
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$MUSL_TARGET"
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends musl-tools
      - run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/tailrace:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - run: cargo fetch --locked
      - run: >-
          cargo xtask package --out dist --static --image "$IMAGE"
          --runbook-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/runbooks.md"
      - run: .github/scripts/first-record "dist/tailrace-linux-$ARCHITECTURE"
      - name: Start the image's programs
        run: |
          docker load --input "dist/tailrace-image-$ARCHITECTURE.tar"
          docker run --rm --pull never "$IMAGE" --version
          docker run --rm --pull never --entrypoint tailrace-operator "$IMAGE" --help
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.architecture }}
          path: dist
          if-no-files-found: error

  # The only job that may write, and it builds nothing.
  publish:
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {path: dist}
      - run: .github/scripts/publish dist
        env:
          GH_TOKEN: ${{ github.token }}
