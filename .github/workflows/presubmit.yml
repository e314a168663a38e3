name: Presubmit
on: pull_request
permissions:
  contents: read
concurrency:
  group: presubmit-${{ github.ref }}
  cancel-in-progress: true
jobs:
  checks:
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s lint types workflows tests
  wheels:
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s any -- release
        env:
          TINFLOW_CI: py311,linux_x86,linux_arm64,no_docker,quick_gate
