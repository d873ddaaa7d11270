# Checks and times every backend that has a runner, and merges the results into one report. See docs/ci.md.
name: matrix

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}-${{ github.event_name }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  hosted:
    name: ${{ matrix.backend }}, ${{ matrix.os }}, torch ${{ matrix.torch }}
    strategy:
      fail-fast: false
      matrix:
        backend: [cpu, lazy]
        os: [ubuntu-24.04, windows-2022, macos-15]
        torch: ["2.4.1", "2.13.0"]
        include:
          - {backend: cpu, os: ubuntu-24.04, torch: "2.4.1", baseline: cpu-torch2.4}
          - {backend: cpu, os: ubuntu-24.04, torch: "2.13.0", baseline: cpu}
          # lazy's defects are not of one system, and without a baseline they would fail every run.
          - {backend: lazy, torch: "2.4.1", baseline: lazy-torch2.4}
          - {backend: lazy, torch: "2.13.0", baseline: lazy}
          - {backend: sim, os: ubuntu-24.04, torch: "2.13.0"}
          - {backend: vulkan, os: ubuntu-24.04, torch: "2.13.0", baseline: vulkan}
          - {backend: mps, os: macos-15, torch: "2.4.1"}
          - {backend: mps, os: macos-15, torch: "2.13.0"}
          # The sessions of these fix the version of torch themselves.
          - {backend: torchax, os: ubuntu-24.04, torch: "2.10", baseline: torchax, level: quick}
          - {backend: opencl, os: ubuntu-24.04, torch: "2.10", baseline: opencl, level: quick}
          - {backend: xla, os: ubuntu-24.04, torch: "2.9", baseline: xla}
          - {backend: dml, os: windows-2022, torch: "2.4.1"}
    uses: ./.github/workflows/backend.yml
    with:
      backend: ${{ matrix.backend }}
      runner: '["${{ matrix.os }}"]'
      torch: ${{ matrix.torch }}
      baseline: ${{ matrix.baseline }}
      level: ${{ matrix.level }}
      artifact: results-${{ matrix.backend }}-${{ matrix.os }}-${{ matrix.torch }}

  wine:
    name: dml under Wine, in software
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    # The kit is unpacked from Debian's packages, and needs chroot and unshare.
    container: {image: "python:3.11-bookworm", options: --privileged}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: python -m pip install nox
      - env:
          LEVEL: ${{ github.event_name == 'pull_request' && 'quick' || 'standard' }}
        run: python -m nox -s conformance-dml-wine -- -q "--vet-level=$LEVEL" --vet-reruns=1
      - name: Keep the results
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: results-dml-wine
          path: torchvet-results/*.jsonl
          overwrite: true

  self-hosted:
    name: ${{ matrix.backend }}, self-hosted
    # A job waits a day for a runner that does not exist, so the variable lists those that do, as in ["cuda", "npu"].
    # Never for a pull request: anyone's code would run on those machines.
    if: vars.TORCHVET_RUNNERS != '' && github.event_name != 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        # Any of cuda, rocm, xpu, npu, mlu, musa and hpu. Each runner has its backend's name as a label.
        backend: ${{ fromJSON(vars.TORCHVET_RUNNERS || '["cuda"]') }}
    uses: ./.github/workflows/backend.yml
    with:
      backend: ${{ matrix.backend }}
      runner: '["self-hosted", "${{ matrix.backend }}"]'
      artifact: results-${{ matrix.backend }}-self-hosted

  report:
    needs: [hosted, wine, self-hosted]
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install nox
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
      - name: Merge the results
        env:
          SELF_HOSTED: ${{ needs.self-hosted.result != 'skipped' && join(fromJSON(vars.TORCHVET_RUNNERS || '[]'), ' ') || '' }}
        run: |
          # A backend whose job died before it wrote anything must still get a column.
          expected=()
          for backend in cpu lazy sim vulkan xla torchax opencl mps dml $SELF_HOSTED; do expected+=("--expect=$backend"); done
          python -m nox -s report -- results --out report "${expected[@]}"
          cat report/matrix.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
          overwrite: true
