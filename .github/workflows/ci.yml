name: ci

on: [push, pull_request]

jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint test
        env:
          CI: "" # this runner lacks some tools, and the tests that need them say so and skip

  python-only:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.13"]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[dev]"
      - run: python -m pytest tests/plan tests/report/test_advise.py tests/report/test_explain.py
      - run: python -m pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: buildkit advise
      - run: buildkit doctor
      - run: buildkit build example && python -m buildkit_example
      - run: buildkit build tests/projects/apex --mode python
      - run: buildkit report last

  msvc:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-windows PYTHON=python
