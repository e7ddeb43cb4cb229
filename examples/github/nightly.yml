# A GitHub Actions workflow that feeds a backlog to a Laneway fleet each night. See docs/backlog.md.
name: Nightly backlog
on:
  schedule:
    - cron: "0 22 * * 1-5"
  workflow_dispatch:
concurrency: nightly-backlog
permissions:
  contents: read
  issues: read
jobs:
  backlog:
    # A runner that has `laneway` on its PATH, and can reach the coordinator.
    runs-on: self-hosted
    timeout-minutes: 720
    env:
      LANEWAY_COORDINATOR: ${{ vars.LANEWAY_COORDINATOR }}
      LANEWAY_TOKEN: ${{ secrets.LANEWAY_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - name: Import the issues
        env:
          GH_TOKEN: ${{ github.token }}
        run: >-
          laneway import github --repo "$GITHUB_REPOSITORY" --label nightly
          --defaults .github/laneway.yaml --json > backlog.json
      - name: Work through them
        run: |
          if jq -e '.lanes | length > 0' backlog.json; then
            laneway submit backlog.json --name nightly --update --wait
          fi
      - name: Report
        if: ${{ !cancelled() }}
        run: laneway report nightly --format markdown >> "$GITHUB_STEP_SUMMARY"
