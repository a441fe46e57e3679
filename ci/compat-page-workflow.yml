# Copy this to .github/workflows/compat-page.yml in a repository of tvmbuild, and let GitHub Pages
# deploy from Actions. Each day it records any new tvm-ffi release, proposes the record in a pull
# request, and publishes the table of the known dependents. The pull request needs the
# repository's setting "Allow GitHub Actions to create and approve pull requests".
name: compat page

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: compat-page

jobs:
  record:
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    outputs:
      page: ${{ steps.page.outputs.artifact_id }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -e '.[build]'
      - run: tvmbuild records
      # Status 1 says that the newest release breaks a dependent, which the page is there to show.
      - run: mkdir site && { tvmbuild compat apache-tvm-ffi --format html > site/index.html || [ $? = 1 ]; }
      - id: page
        uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - name: Propose the new records
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add src/tvmbuild/abi/tvm_ffi/data/releases
          git diff --cached --quiet && exit
          git -c user.name=github-actions -c user.email=github-actions@github.com \
            commit -m "Record the new tvm-ffi releases"
          git push --force origin HEAD:refs/heads/tvm-ffi-records
          [ -n "$(gh pr list --head tvm-ffi-records)" ] ||
            gh pr create --head tvm-ffi-records --title "Record the new tvm-ffi releases" \
              --body "Made by tvmbuild records."

  publish:
    needs: record
    if: ${{ !cancelled() && needs.record.outputs.page != '' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v4
