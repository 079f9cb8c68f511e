name: compare with main

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: sudo apt-get update && sudo apt-get install -y valgrind
      - run: python -m pip install numba scipy
      - name: Count the work of each path
        shell: bash
        run: python asv_benchmarks/gate.py --against "origin/$GITHUB_BASE_REF" | tee -a "$GITHUB_STEP_SUMMARY"

  continuous:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: git branch main origin/main
      - run: python -m pip install asv virtualenv
      - name: asv continuous
        run: python asv_benchmarks/run.py compare --quick
