# The steps of .ci/run, side by side, and the package.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    name: ${{ matrix.step }} (${{ matrix.cc }})
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:bookworm
      options: --privileged --init # for network namespaces, and to reap what the tests orphan
    strategy:
      fail-fast: false
      matrix:
        step: [lint, test, test further, parity, package]
        cc: [gcc]
        include:
          - step: test
            cc: clang
    steps:
      - name: Install git and the compiler
        run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates "$COMPILER"
        env:
          COMPILER: ${{ matrix.cc }}
      - uses: actions/checkout@v4
      - name: ./run ${{ matrix.step }}
        run: |
          git config --global --add safe.directory '*'
          ./run ${{ matrix.step }}
        env:
          CC: ${{ matrix.cc }}
      - if: matrix.step == 'package'
        uses: actions/upload-artifact@v4
        with:
          name: triga-deb
          path: build/triga_*.deb
