name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.15"]
        include:
          # The lowest versions that pyproject.toml allows.
          - python: "3.10"
            pins: numba==0.61 numpy==1.26.4 scikit-learn==1.6 matplotlib==3.6
          - python: "3.10"
            os: windows-latest
            pins: numba==0.61 numpy==2 scikit-learn==1.6 matplotlib==3.8.4
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -e ".[test]" ${{ matrix.pins }}
      - run: python -m pytest -q -n auto

  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v3
      - run: git rev-parse --verify main || git branch main origin/main
      - run: sudo apt-get update && sudo apt-get install -y libsvm-tools
      - run: bash .ci/run
