name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
concurrency: release
jobs:
  publish:
    environment: release
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s release
        env:
          TINFLOW_CI: py311,linux_x86,linux_arm64,versions_upload
          TINFLOW_CI_INDEXES: ${{ vars.INDEXES }}
          TINFLOW_CI_STORE_ROOT: ${{ vars.STORE_ROOT }}
          TWINE_USERNAME: ${{ secrets.INDEX_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.INDEX_PASSWORD }}
          AWS_ACCESS_KEY_ID: ${{ secrets.STORE_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.STORE_SECRET_ACCESS_KEY }}
