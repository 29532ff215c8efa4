# nanproof on GitHub's own runners, which are new for every job, and so are safe for a fork's pull request.
name: nanproof
on:
  pull_request:
  schedule:
    - cron: "0 4 * * *" # drivers change between commits too
permissions:
  contents: read
env:
  # Your copy of nanproof, at one commit. It is written here, as a fork's pull request gets no variables or secrets.
  NANPROOF: git+https://example.com/nanproof.git@COMMIT
defaults:
  run:
    shell: bash
jobs:
  nanproof:
    strategy:
      fail-fast: false
      matrix:
        include:
          - system: ubuntu-latest
          - system: macos-latest
          - system: windows-latest
            flags: --target wgsl # with no GPU, Windows has no OpenGL 3.3
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers libegl1 libgl1 libgl1-mesa-dri
      - run: python -m pip install "$NANPROOF"
      - run: nanproof run --baseline nan-baselines ${{ matrix.flags }}
      - if: always() && hashFiles('nanproof-results/summary.md') != ''
        run: cat nanproof-results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: nanproof-results-${{ matrix.system }}
          path: nanproof-results
