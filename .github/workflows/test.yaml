name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets --locked -- -D warnings
      - run: cargo test --workspace --locked

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false, fetch-depth: 0}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo install --locked --git "file://$PWD" --rev "$GITHUB_SHA" --root "$RUNNER_TEMP/installed" tailrace
      - run: .github/scripts/first-record "$RUNNER_TEMP/installed/bin/tailrace"
      - name: Upgrade from the last release, or from the commit before
        run: cargo xtask upgrade --from "$(git describe --tags --abbrev=0 --match 'v*' HEAD^ || echo HEAD^)"

  # The runner brings Docker, kind, kubectl, jq and conda.
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-go@v7
        with: {go-version: "1.26", cache: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends kcat
      - name: Install Helm 4, and a Prometheus that has Kubernetes discovery
        run: |
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/tools" \
            --override-channels --channel conda-forge kubernetes-helm=4 prometheus
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - name: Allow the file watches of four nodes
        run: sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=512
      - run: .github/scripts/kind-e2e --profile dev

  # What the README tells a new user to run, which builds the Containerfile. The runner brings Helm too.
  first-run:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends kcat
      - run: sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=512
      - run: cargo xtask kind
      - run: echo hello | kcat -b 127.0.0.1:30092 -P -t orders
      - run: kcat -b 127.0.0.1:30092 -C -t orders -e | grep -x hello
      - run: cargo xtask image --out "$RUNNER_TEMP/arm64.tar" --platform linux/arm64 --profile dev

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked
      - run: .github/scripts/first-record target/debug/tailrace
