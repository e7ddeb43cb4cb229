# shellcheck shell=sh
# What an agent makes of its conversation, which is in the file $HEARD. It lists each numbered word that it
# was ever told, so a fresh clone shows what has reached it, and how often.
issue=${LANEWAY_LANE%.*}

if grep -q ASK-FIRST "$HEARD" && ! grep -q THE-ANSWER "$HEARD"; then
    echo '{"outcome": "needs_human", "detail": "Which way?"}' >"$LANEWAY_RESULT"
    exit
fi

parent=$(sed -n 's/^Depends on #//p' "$HEARD" | head -n 1)
if [ -n "$parent" ] && [ ! -e "issue-$parent.txt" ]; then
    echo '{"outcome": "failed", "detail": "The parent is missing."}' >"$LANEWAY_RESULT"
    exit
fi

grep -o 'WORD-[0-9]*' "$HEARD" >"issue-$issue.txt"
sed -i '/^[<=>]\{7\}/d' shared.txt
if grep -q CLASH "$HEARD" && ! grep -qx "$issue" shared.txt; then
    echo "$issue" >>shared.txt
fi
