vars:
  # The fewpair on the PATH, or else the one that made this workspace.
  - fewpair: env PATH="$PATH:$DVC_ROOT/.fewpair/bin:$DVC_ROOT/.venv/bin" fewpair

# Outputs persist: otherwise DVC would delete them before a stage runs. A stage replaces its own once it has succeeded.
stages:
  fingerprint:
    desc: Check the settings, and hash each stage's settings, input files and code. The other stages depend on these.
    cmd: ${fewpair} fingerprint
    always_changed: true
    outs:
      - .fewpair/fingerprints: {cache: false}

  prepare:
    cmd: ${fewpair} prepare
    deps: [.fewpair/fingerprints/prepare]
    params: [data]
    outs:
      - data/shards: {persist: true}

  judge:
    cmd: ${fewpair} judge
    deps: [.fewpair/fingerprints/judge, data/shards]
    outs:
      - results/judge: {persist: true}

  train:
    foreach: ${runs}
    do:
      cmd: ${fewpair} train ${key}
      deps:
        - .fewpair/fingerprints/train-${key}
        - data/shards
      params:
        - runs.${key}
      outs:
        - results/${key}/model: {persist: true}
        - results/${key}/run.json: {persist: true}
      plots:
        - results/${key}/history.csv: {x: step, y: loss/total, persist: true}

  evaluate:
    foreach: ${runs}
    do:
      cmd: ${fewpair} evaluate ${key}
      deps:
        - .fewpair/fingerprints/evaluate
        - data/shards
        - results/judge
        - results/${key}/model
        - results/${key}/run.json
        - results/${key}/history.csv
      outs:
        - results/evaluations/${key}: {persist: true}
      metrics:
        - results/${key}/metrics.json: {persist: true}

  sweep:
    cmd: ${fewpair} sweep
    deps: [.fewpair/fingerprints/sweep, data/shards, results/judge]
    outs:
      - results/sweep: {persist: true}

  report:
    cmd: ${fewpair} report
    deps: [.fewpair/fingerprints/report, data/shards, results/evaluations, results/sweep]
    outs:
      - results/report.html: {persist: true}
