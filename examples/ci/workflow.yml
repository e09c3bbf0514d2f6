# Copy to .github/workflows/. It expects manifests under kernels/, and the repository variable DIFFTEST_URL
# to say where difftest comes from, as in git+https://HOST/OWNER/difftest@TAG.
name: Kernels
on: [push, pull_request]
permissions:
  contents: read

jobs:
  emulate:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      DIFFTEST_CACHE: ${{ github.workspace }}/.difftest-cache
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "amdgpu-difftest[build] @ $DIFFTEST_URL"
        env:
          DIFFTEST_URL: ${{ vars.DIFFTEST_URL }}
      - uses: actions/cache@v4
        with:
          path: .difftest-cache
          key: difftest-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: difftest-${{ matrix.shard }}-
      - name: Check the kernels
        run: difftest check kernels --shard "$SHARD/2" --github --html report.html --junit report.xml
        env:
          SHARD: ${{ matrix.shard }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: difftest-${{ matrix.shard }}
          path: report.*
