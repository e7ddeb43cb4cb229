#!/bin/sh
# Makes the demo's repository in the current folder. Once the lane `lint` has landed, its test refuses `unwrap`.
set -e
git config --global user.name "Laneway demo"
git config --global user.email demo@laneway.invalid
git init -q --bare -b main shop.git
git init -q -b main shop
cd shop
mkdir src
echo "// A made-up shop." >src/main.rs
cat >test.sh <<'TEST'
sleep "$SECONDS_A_BEAT"
[ -e src/lint.rs ] || exit 0
! grep -rn unwrap src
TEST
git add .
git commit -qm "Open the shop"
git push -q ../shop.git main
