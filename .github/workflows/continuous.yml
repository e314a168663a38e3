name: Continuous
on:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        python: [py311, py312, py313]
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s any -- tests
        env:
          TINFLOW_CI: ${{ matrix.python }}
  rehearsal:
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s rehearse
        env:
          TINFLOW_CI: py311,linux_x86,linux_arm64,no_docker,nightly_upload
