name: Guest

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: guest-${{ github.ref }}
  cancel-in-progress: true

jobs:
  guest:
    runs-on: ubuntu-latest
    # The guest's kernel comes from Debian's packages.
    container: debian:12
    timeout-minutes: 90
    env:
      SWEEP: >-
        fio-jobs/latency.fio --vm --count --require-all
        --modes phys,vfio,iommufd --page-sizes 2m --iodepths 32
        --set gtod_reduce=1 --set nvme_shadow_doorbells=0
    steps:
      - name: Install what the actions need
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git zstd

      - uses: actions/checkout@v4
        with:
          path: new
          persist-credentials: false

      - name: Keep the guest's kernel and fio's source
        uses: actions/cache@v4
        with:
          path: ~/.cache/nvfio
          key: nvfio-${{ hashFiles('new/scripts/build-iommufd', 'new/scripts/lib/*') }}

      - name: Lint and test
        run: new/.ci/run

      - name: Count instructions, doorbells and IOTLB misses
        shell: bash
        run: |
          cd new
          xargs target/release/nvfio sweep --out ../results/new --label "$GITHUB_SHA" <<< "$SWEEP"
          cat ../results/new/summary.md >> "$GITHUB_STEP_SUMMARY"

      - if: github.event_name == 'pull_request'
        uses: actions/checkout@v4
        with:
          path: base
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false

      # Both sides run this commit's command and job file, so that only the engine differs.
      - name: Compare the counts with those of the base
        if: github.event_name == 'pull_request'
        shell: bash
        run: |
          base/scripts/build
          cd new
          xargs target/release/nvfio sweep --out ../results/base \
            --engine ../base/target/release/libnvfio.so <<< "$SWEEP"
          target/release/nvfio compare --markdown --require-verdict ../results/base ../results/new |
            tee --append "$GITHUB_STEP_SUMMARY"

      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results
          if-no-files-found: ignore
