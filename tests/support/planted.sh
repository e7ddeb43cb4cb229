#!/bin/sh
# Plants made-up secrets in the home, the environment and the state folder, and runs one agent lane with default settings
# in a repository. Then lists the remote's branches and the files of the lane's. usage: planted.sh AGENT MODEL ACCOUNT URL
set -eu
cd "$HOME"
rm -rf project remote.git .ssh .claude .codex
mkdir -p project .ssh .claude/projects/mine .codex/sessions "$LANEWAY_STATE_DIR"
for file in .ssh/id_ed25519 .acme .claude/projects/mine/a.jsonl .codex/history.jsonl "$LANEWAY_STATE_DIR/note"; do
    echo PLANTED-in-a-file >"$file"
done
git config --global credential.helper store
echo http://dev:PLANTED-password@forge.test >.git-credentials
git config --global user.name Dev
git config --global user.email dev@example.test
export AWS_SECRET_ACCESS_KEY=PLANTED-variable GH_TOKEN=PLANTED-token USERS_HOME="$HOME"

export ANTHROPIC_BASE_URL="$4" OPENAI_BASE_URL="$4" ANTHROPIC_API_KEY=PLANTED-key OPENAI_API_KEY=PLANTED-key
echo '{"claudeAiOauth": {"accessToken": "made-up-login", "refreshToken": "made-up", "expiresAt": 99999999999999, "scopes": ["user:inference"]}}' >.claude/.credentials.json
echo '{"auth_mode": "chatgpt", "tokens": {"id_token": "e30.e30.e30", "access_token": "made-up-login", "refresh_token": "made-up", "account_id": "made-up"}, "last_refresh": "'"$(date -u +%FT%TZ)"'"}' >.codex/auth.json
echo USERS-OWN-NOTES | tee .claude/CLAUDE.md >.codex/AGENTS.md

git init -q --bare -b main remote.git
git -C project init -q -b main
git -C project commit -q --allow-empty -m Start
git -C project push -q ../remote.git main
echo "{ repo: ../remote.git, lanes: { a: { agent: $1, model: $2, account: $3, prompt: Look around., verify: test -s out.txt } } }" >project/b.yaml
"$LANEWAY" doctor | grep isolation
"$LANEWAY" run project/b.yaml --new --output-logs all
git -C remote.git branch
git -C remote.git log -1 --format='%an: %s' --name-only "$(git -C remote.git for-each-ref --sort=-committerdate --format='%(refname)' refs/heads/laneway)"
