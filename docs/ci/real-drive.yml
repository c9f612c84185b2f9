# Copy this to .github/workflows/. It needs a runner with the label `nvme`, a spare drive, an
# installed nvfio, and sudo for `nvfio`.
name: Real drive

# Not on pull requests: their code would run as root beside the drive.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Make this run the baseline
        type: boolean
        default: false

permissions:
  contents: read

# One sweep at a time, and none cut short.
concurrency:
  group: nvme-drive
  cancel-in-progress: false

defaults:
  run:
    shell: bash

jobs:
  sweep:
    runs-on: [self-hosted, linux, nvme]
    timeout-minutes: 120
    env:
      DRIVE: "0000:01:00.0"
      JOB: fio-jobs/latency.fio
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Sweep
        run: |
          # Made by the runner's user, who can then remove what root writes there.
          mkdir -p "$RUNNER_TEMP/new/runs"
          sudo nvfio sweep "$JOB" --device "$DRIVE" --out "$RUNNER_TEMP/new" --require-all \
            --modes vfio,io_uring --page-sizes 4k,2m --iodepths 1,32 --runtime 10s --repeat 10 \
            --label "$GITHUB_SHA"

      # A sweep with a failed cell fails its step, and still has results and a verdict.
      - name: Show the summary
        id: results
        if: ${{ !cancelled() }}
        run: cat "$RUNNER_TEMP/new/summary.md" >> "$GITHUB_STEP_SUMMARY"

      - name: Give the drive back, even after a kill
        if: always()
        run: sudo nvfio release "$DRIVE"

      - name: Add it to the history
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        run: |
          mkdir -p "$HOME/nvfio-history"
          cp -r "$RUNNER_TEMP/new" "$HOME/nvfio-history/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          nvfio trend --markdown --out "$RUNNER_TEMP/trend" "$HOME"/nvfio-history/* >> "$GITHUB_STEP_SUMMARY"

      - name: Compare with the baseline
        if: ${{ !cancelled() && steps.results.outcome == 'success' && !inputs.accept }}
        run: |
          nvfio compare --markdown --require-verdict --threshold 10 --junit "$RUNNER_TEMP/new/junit.xml" \
            "$HOME/nvfio-baseline" "$RUNNER_TEMP/new" |
            tee --append "$GITHUB_STEP_SUMMARY"

      - name: Keep as the baseline
        if: ${{ inputs.accept }}
        run: |
          rm -rf "$HOME/nvfio-baseline"
          cp -r "$RUNNER_TEMP/new" "$HOME/nvfio-baseline"

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: |
            ${{ runner.temp }}/new
            ${{ runner.temp }}/trend
