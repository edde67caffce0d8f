# Tests on each system and builds every download. A tag also drafts a release; nothing goes to a registry.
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

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-2025, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v10.3.3
      - run: rustup update stable
      - run: cargo test --locked
      - name: Build the wheel
        run: |
          # Zig links against an old glibc, so that the program also runs on older distributions.
          case $TARGET in *-linux-gnu) portable="--zig --compatibility manylinux_2_17" ;; *) portable= ;; esac
          # shellcheck disable=SC2086
          uvx --from "maturin[zig]" maturin build --profile dist --target "$TARGET" --out dist $portable
      - name: Install the wheel and run it
        run: |
          export CLAUDE_CONFIG_DIR=$RUNNER_TEMP/claude MEMGLEAN_HOME=$RUNNER_TEMP/memglean
          uv tool run --from dist/*.whl memglean propose fixtures/demo | grep pnpm
      - name: Pack the archive
        run: .ci/archive "target/$TARGET/dist/memglean${{ matrix.suffix }}" "$TARGET"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist

  crates:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup update stable
      - name: Name this repository, where cargo binstall looks for the archives
        run: |
          sed -i "/^\[package\]/a repository = \"$GITHUB_SERVER_URL/$GITHUB_REPOSITORY\"" \
            crates/memglean/Cargo.toml crates/memglean-core/Cargo.toml
      - run: cargo package --locked --allow-dirty -p memglean-core -p memglean
      - uses: actions/upload-artifact@v7
        with:
          name: crates
          path: target/package/*.crate

  draft:
    if: github.ref_type == 'tag'
    needs: [build, crates]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          sha256sum -- * > ../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./* ../SHA256SUMS
