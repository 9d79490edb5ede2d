# Copy to .github/workflows/resume.yml. It passes actionlint, and has never been run on GitHub.
# requirements.txt must install samerun, and pyproject.toml must give the job under [tool.samerun].
name: resume

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        command: [check, drill]
    permissions:
      actions: read
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - name: Kill and resume the job
        run: >-
          samerun ${{ matrix.command }} --baseline samerun-baseline.json
          --sarif samerun.sarif --markdown "$GITHUB_STEP_SUMMARY"
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() && hashFiles('samerun.sarif') != '' }}
        with:
          sarif_file: samerun.sarif
          category: samerun-${{ matrix.command }}
      - uses: actions/upload-artifact@v5
        if: ${{ failure() }}
        with:
          name: samerun-${{ matrix.command }}
          path: .samerun/last
          include-hidden-files: true

  certify:
    # Only tags, as the job's code runs where the key is.
    if: ${{ github.ref_type == 'tag' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt
      - name: Certify the job
        env:
          KEY: ${{ secrets.SAMERUN_KEY }}
        # Through a pipe, so that the key is in no file, and the job does not inherit it.
        run: env -u KEY samerun certify --key <(printenv KEY) --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v5
        with:
          name: samerun-certificate
          path: samerun-certificate
