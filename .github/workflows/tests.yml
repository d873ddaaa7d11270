# torchvet's own tests. See CONTRIBUTING.md.
name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "41 3 * * 0"

permissions:
  contents: read

env:
  TORCHVET_TORCH: torch==2.13.0
  TORCHVET_TORCH_INDEX: https://download.pytorch.org/whl/cpu

jobs:
  session:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        # The sweeps take an hour or more, so they run once a week.
        session: >-
          ${{ fromJSON(github.event_name == 'schedule'
            && '["faults", "seeds", "stability", "doctor", "coverage"]'
            || '["lint", "types", "tests", "long", "devices"]') }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install actionlint
        if: matrix.session == 'tests'
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@latest
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - run: python -m pip install nox
      - run: python -m nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
