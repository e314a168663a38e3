name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: nightly
jobs:
  checks:
    runs-on: ubuntu-22.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s nightly
  publish:
    needs: checks
    environment: nightly
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s release
        env:
          TINFLOW_CI: py311,linux_x86,linux_arm64,nightly_upload
          TINFLOW_CI_INDEXES: ${{ vars.INDEXES }}
          TINFLOW_CI_STORE_ROOT: ${{ vars.STORE_ROOT }}
          TWINE_USERNAME: ${{ secrets.INDEX_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.INDEX_PASSWORD }}
          AWS_ACCESS_KEY_ID: ${{ secrets.STORE_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.STORE_SECRET_ACCESS_KEY }}
