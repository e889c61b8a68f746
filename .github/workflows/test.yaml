name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

defaults:
  run:
    shell: bash  # With pipefail.

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Pinned versions, python: "3.11", make: test test-long}
          - {name: Newest Python, python: "3.15", make: test}
          - {name: Floors, python: "3.11", make: test FLOORS=1 SANDBOX_KUBERNETES_VERSION=1.29.4}
          - {name: Oldest with the guard, python: "3.11", make: test SANDBOX_KUBERNETES_VERSION=1.30.3}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0  # The upgrade tests take release 0.1.0 from the history.
          persist-credentials: false
      - &python
        uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: ${{ matrix.python }}
      - &permit
        name: Permit mount namespaces and port 443, or the tests that run pods would skip
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 net.ipv4.ip_unprivileged_port_start=443
      - run: make ${{ matrix.make }}

  platforms:
    name: ${{ matrix.runner }}
    if: github.ref_type != 'tag'  # A release does not wait for these.
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04-arm, macos-15]
        python: ["3.13"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - *checkout
      - *python
      - *permit
      - run: make demo test

  node:
    name: A real kubelet
    strategy:
      matrix:
        python: ["3.11"]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - *checkout
      - *python
      - name: Install a node's programs, in place of Docker's containerd
        run: |
          sudo apt-get update
          sudo apt-get remove --yes containerd.io
          sudo xargs --arg-file=tests/node/packages.txt apt-get install --yes
      - name: Run the tests, and fail if they skip for want of a node
        run: |
          sudo make e2e PYTHON="$(command -v python3)" | tee "$RUNNER_TEMP/e2e.log"
          if grep "cannot host a node" "$RUNNER_TEMP/e2e.log"; then exit 1; fi
