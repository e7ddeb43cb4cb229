# Agent lanes. This one calls a model, on your own login or key: `laneway doctor` says which, and `laneway plan` is free.
# Put it in a repository, and run it with `laneway run agents.yaml`.
budget: { usd: 5 }
defaults:
  agent: claude
  cost: { estimate: 1, max: 3 }
lanes:
  survey:
    prompt: Which build tool does this project use, and how many test files does it have?
    tools: read
    output_schema:
      type: object
      properties: { build_tool: { type: string }, test_files: { type: integer } }
      required: [build_tool, test_files]
      additionalProperties: false
  overview:
    prompt: Write OVERVIEW.md, a map of this project's code in at most 40 lines.
    verify: test "$(wc -l < OVERVIEW.md)" -le 40    # if this fails, the agent gets its output and another turn
  show:
    needs: overview
    run: cat OVERVIEW.md
