name: dashboard

on:
  push:
    branches: [main]

concurrency: dashboard

permissions:
  contents: write
  pages: write
  id-token: write

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    env:
      FASTSVM_MACHINE: github-ubuntu
      RESULTS: asv_benchmarks/.asv/results
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: python -m pip install asv virtualenv
      - run: sudo apt-get update && sudo apt-get install -y valgrind
      - name: Fetch the earlier results
        run: |
          if git rev-parse --verify origin/asv-results; then
            git worktree add -b asv-results "$RESULTS" origin/asv-results
          else
            git worktree add --orphan -b asv-results "$RESULTS"
          fi
      # A benchmark that fails turns the job red at its end, once the others are kept and published.
      - id: benchmarks
        run: python asv_benchmarks/run.py history
        continue-on-error: true
      - name: Keep the results
        working-directory: ${{ env.RESULTS }}
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git add -A
          git commit -m "Add results for $GITHUB_SHA"
          git push origin asv-results
      - uses: actions/upload-pages-artifact@v5
        with:
          path: asv_benchmarks/.asv/html
      - id: deploy
        uses: actions/deploy-pages@v5
      - if: steps.benchmarks.outcome == 'failure'
        run: exit 1
