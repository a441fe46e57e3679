# Copy this to .github/workflows/macos.yml. It builds for macOS on Linux, and runs the wheels on a
# Mac. Replace OWNER/tvmbuild with the repository that you take tvmbuild from, and REF with a commit.
name: macos

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  TVMBUILD: git+https://github.com/OWNER/tvmbuild@REF

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "tvmbuild[build] @ $TVMBUILD"
      # This builds tvm-ffi and xgrammar. For your own project, check it out and add its path.
      - run: tvmbuild build --target macos-arm64 --python 3.12 -w wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: wheels

  verify:
    needs: build
    # The oldest macOS that GitHub offers, and the newest.
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: wheels
      - run: pip install "tvmbuild @ $TVMBUILD"
      - name: Check the signatures with Apple's own tool
        run: |
          for wheel in wheels/*.whl; do unzip -q "$wheel" -d unpacked; done
          find unpacked \( -name '*.dylib' -o -name '*.so' \) -exec codesign --verify --strict {} +
      - run: tvmbuild verify wheels
