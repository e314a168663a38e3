name: Set up
description: Installs Python, nox and the system tools that the nox sessions call.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        # The last one is the default.
        python-version: |
          3.13
          3.12
          3.11
    - uses: mamba-org/setup-micromamba@v2
    - shell: bash
      run: |
        sudo apt-get update
        sudo apt-get install --yes --no-install-recommends buildah debian-archive-keyring mmdebstrap qemu-user uidmap
        python -m pip install 'nox[uv]'
