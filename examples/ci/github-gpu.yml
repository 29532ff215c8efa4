# nanproof on your own GPU runners. It has no pull_request trigger, as that would run a stranger's code on them.
name: nanproof on GPUs
on:
  push:
    branches: [main]
  schedule:
    - cron: "0 4 * * *" # drivers change between commits too
  workflow_dispatch:
permissions:
  contents: read
env:
  # Your copy of nanproof, at one commit.
  NANPROOF: git+https://example.com/nanproof.git@COMMIT
defaults:
  run:
    shell: bash # on Windows, that of Git for Windows, which must be on PATH
jobs:
  nanproof:
    strategy:
      fail-fast: false
      matrix:
        system: [Linux, macOS, Windows] # keep those that you have
    runs-on: [self-hosted, gpu, "${{ matrix.system }}"]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      # A runner that is used again would otherwise keep the nanproof of an earlier commit.
      - run: python -m venv --clear "$RUNNER_TEMP/nanproof"
      - run: echo "$RUNNER_TEMP/nanproof/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}" >> "$GITHUB_PATH"
      - run: python -m pip install "$NANPROOF"
      - run: nanproof run --require-gpu --baseline nan-baselines
      - if: always() && hashFiles('nanproof-results/summary.md') != ''
        run: cat nanproof-results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: nanproof-results-${{ matrix.system }}
          path: nanproof-results
