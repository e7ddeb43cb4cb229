# Run it with `laneway run` and this file's name. `laneway schema` lists every field.
defaults:
  timeout: 5m
lanes:
  prepare:
    run: echo "preparing $LANEWAY_BATCH"; sleep 1
  greet:
    matrix: { name: [Ada, Grace, Edsger] }   # greet-Ada, greet-Grace, greet-Edsger
    needs: prepare
    run: echo Hello, ${{ name }}; sleep 1
  finish:
    needs: greet                             # a matrix's name stands for all its lanes
    run: echo all done
