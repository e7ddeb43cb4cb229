# Each Markdown file in issues/ becomes a lane. Try it with `laneway run --until-idle`; docs/sources.md has more.
name: notes
source:
  command: python3 tracker.py list
  report: python3 tracker.py report
  poll: 2s
defaults:
  # For an agent, put `agent: claude`, `verify` and `land` in its place, and give the batch a `repo` and a `budget`.
  run: echo "working on $ISSUE_TITLE"
