# One backend on one runner, for matrix.yml.
name: backend

on:
  workflow_call:
    inputs:
      backend: {type: string, required: true}
      runner: {type: string, required: true, description: "Its labels, as a JSON list."}
      artifact: {type: string, required: true, description: "A name for the results, unique in the run."}
      torch: {type: string, default: "", description: "A version. Without one, the session chooses."}
      baseline: {type: string, default: "", description: "The name of a file in reports/baselines."}
      level: {type: string, default: "", description: "Without one: quick for a pull request, and otherwise standard."}

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  vet:
    runs-on: ${{ fromJSON(inputs.runner) }}
    # Above the sum of the steps' own limits, so that the results are still kept.
    timeout-minutes: 300
    env:
      BACKEND: ${{ inputs.backend }}
      TORCHVET_TORCH: ${{ inputs.torch && format('torch=={0}', inputs.torch) }}
      PJRT_DEVICE: CPU
      CPU_NUM_DEVICES: "2"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # A self-hosted runner brings its own Python, which may hold the vendor's torch.
      - if: ${{ !contains(inputs.runner, 'self-hosted') }}
        uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install a Vulkan driver
        if: inputs.backend == 'vulkan'
        run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers libvulkan1
      - name: Install an OpenCL driver
        if: inputs.backend == 'opencl'
        run: sudo apt-get update && sudo apt-get install -y pocl-opencl-icd
      - run: python -m pip install nox
      - name: Check
        id: check
        timeout-minutes: 240
        env:
          BASELINE: ${{ inputs.baseline }}
          # xla compiles thousands of tiny graphs, and would spend most of its time optimising them.
          XLA_FLAGS: --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true
          LEVEL: ${{ inputs.level || (github.event_name == 'pull_request' && 'quick' || 'standard') }}
        run: |
          set -- -q "--vet-level=$LEVEL" --vet-out=torchvet-results/check.jsonl
          if [ -n "$BASELINE" ]; then set -- "$@" "--vet-baseline=reports/baselines/$BASELINE.json" --vet-reruns=1; fi
          python -m nox -s "conformance-$BACKEND" -- "$@"
      - name: Time against the CPU
        if: ${{ !cancelled() && steps.check.outcome != 'skipped' && inputs.backend != 'cpu' }}
        timeout-minutes: 30
        # Baselines do not cover benchmarks, and a known defect must not fail every night. The report shows it.
        continue-on-error: true
        run: python -m nox -R -s "conformance-$BACKEND" -- -q --benchmark-only --vet-out=torchvet-results/bench.jsonl
      - name: Keep the results
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: ${{ inputs.artifact }}
          path: torchvet-results/*.jsonl
          overwrite: true
