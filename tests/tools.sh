# shellcheck shell=bash
# Finds or installs the programs that the tests run. Sourced from the project's root.

tools="$PWD/target/tools"
PATH="$PATH:$tools/bin:/usr/sbin:/sbin"
for folder in /usr/lib/postgresql/*/bin; do PATH="$PATH:$folder"; done

apt_install() {
    local as_root=()
    command -v apt-get >/dev/null || return 1
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "installing Debian's $1"
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

conda_install() {
    local conda verb=create
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    [ ! -d "$tools/conda-meta" ] || verb=install
    echo "installing conda-forge's $* in ${tools#"$PWD/"}"
    "$conda" "$verb" -y -q -p "$tools" --override-channels -c conda-forge "$@" >/dev/null
}

# need PROGRAM DEBIAN_PACKAGE CONDA_PACKAGE, with - for a package that does not exist.
need() {
    command -v "$1" >/dev/null || { [ "$3" != - ] && conda_install "$3"; } || { [ "$2" != - ] && apt_install "$2"; } || true
    if ! command -v "$1" >/dev/null; then
        echo "the tests need \`$1\` (Debian: $2, conda-forge: $3); install it, or micromamba, which can" >&2
        exit 2
    fi
    echo "using $(command -v "$1")"
}

# GitHub's own description of its API, against which its stand-in is checked.
install_description() {
    local folder="$PWD/target/openapi"
    [ ! -f "$folder/node_modules/@octokit/openapi/generated/api.github.com.json" ] || return 0
    need npm npm nodejs
    echo "installing the description of GitHub's API in target/openapi"
    mkdir -p "$folder"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" @octokit/openapi@24.0.0
}

# The checker of accessibility that the dashboard's tests run in the browser.
install_axe() {
    local folder="$PWD/target/axe"
    [ ! -f "$folder/node_modules/axe-core/axe.min.js" ] || return 0
    need npm npm nodejs
    echo "installing axe-core in target/axe"
    mkdir -p "$folder"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" axe-core@4.11.0
}

# The two agents, from npm, in a folder of their own. No agent or login that the machine may have is ever used.
install_agents() {
    local folder="$PWD/target/agents"
    need npm npm nodejs
    echo "installing Claude Code and Codex in target/agents"
    mkdir -p "$folder/bin"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" \
        @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
    ln -sf "$folder/node_modules/@anthropic-ai/claude-code-linux-$(node -p process.arch)/claude" "$folder/bin/claude"
    ln -sf "$folder/node_modules/.bin/codex" "$folder/bin/codex"
    export LANEWAY_AGENTS="$folder/bin"

    # Qwen Code needs Node 22 or later.
    local acp="$PWD/target/acp" name
    echo "installing five agents that speak the Agent Client Protocol, and their Node, in target/acp"
    [ -x "$acp/node/bin/node" ] || tools="$acp/node" conda_install nodejs=24
    PATH="$acp/node/bin:$PATH" npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$acp" \
        opencode-ai@1.19.5 @github/copilot@1.0.102 @google/gemini-cli@0.72.0 @qwen-code/qwen-code@0.24.4 @aaif/goose-acp@1.50.0
    for name in copilot gemini qwen goose; do ln -sf "$acp/node_modules/.bin/$name" "$folder/bin/$name"; done
    ln -sf "$acp/node_modules/opencode-linux-$(node -p process.arch)/bin/opencode" "$folder/bin/opencode"
    export LANEWAY_NODE="$acp/node/bin"
}

# The Python clients of E2B and Daytona, against which the stand-ins are checked.
install_clients() {
    local folder="$PWD/target/clients"
    need python3 python3 python
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    echo "installing the clients of E2B and Daytona in target/clients"
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile e2b==2.68.0 daytona==2.17.0
    export LANEWAY_PYTHON="$folder/bin/python"
}

# Other people's packages, as their registries have them, in which lanes land changes.
install_packages() {
    local folder="$PWD/target/packages"
    need npm npm nodejs
    echo "downloading a Python package, an npm package and a crate to target/packages"
    mkdir -p "$folder"
    "$LANEWAY_PYTHON" -m pip download --quiet --disable-pip-version-check --no-deps --no-binary idna --dest "$folder" idna==3.10
    mv "$folder/idna-3.10.tar.gz" "$folder/idna.tar.gz"
    mv "$folder/$(npm pack --silent --pack-destination "$folder" minimist@1.2.8)" "$folder/minimist.tgz"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$folder" tape@5.9.0
    # Laneway itself depends on it, so Cargo has downloaded it.
    cp "$(find "${CARGO_HOME-$HOME/.cargo}/registry/cache" -name 'strsim-0.11.*.crate' -print -quit)" "$folder/strsim.crate"
    export LANEWAY_PACKAGES="$folder"
}

# Runs a command in a network namespace that has nothing but loopback.
offline() {
    local user=()
    [ "$(id -u)" = 0 ] || user=(--map-root-user)
    unshare --net "${user[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# beside SCRIPT COMMAND... runs the script on the time that the command leaves idle, then shows its output.
# It fails if either does.
beside() (
    log=$(mktemp)
    # Job control gives the script a process group, by which all of it can be ended.
    set -m
    (time nice -n 19 "$1") >"$log" 2>&1 </dev/null &
    job=$!
    set +m
    trap 'kill -- "-$job" 2>/dev/null || true; rm -f "$log"' EXIT
    "${@:2}" || exit
    status=0
    wait "$job" || status=$?
    echo "$1 ended with $status:"
    cat "$log"
    exit "$status"
)
