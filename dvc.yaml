# The graph, for `dvc repro` and for the Prefect flow alike. Settings are in params.yaml.
# format: 2

stages:
  scan:
    cmd: python -m meddistill.stages.scan
    always_changed: true
    outs: [data/scan]

  ingest:
    cmd: python -m meddistill.stages.ingest
    deps: [data/scan/files.json, data/scan/code/ingest]
    params: [ingest, intensity]
    outs:
      - data/manifest.csv: {persist: true}
      - data/splits: {persist: true}
      - reports/audit.html

  preprocess:
    cmd: python -m meddistill.stages.preprocess
    deps: [data/manifest.csv, data/scan/code/preprocess, data/splits/id]
    params: [preprocess, intensity, target_domain, privacy, seed]
    outs:
      - data/dataset: {persist: true}

  train_teacher:
    foreach: ${teachers}
    do:
      cmd: python -m meddistill.stages.train_teacher ${key}
      deps: [data/dataset, "data/scan/teachers/${key}", data/scan/code/train_teacher]
      params: ["teachers.${key}", augment, metric, seed]
      outs: ["models/teachers/${key}"]

  select_teacher:
    cmd: python -m meddistill.stages.select_teacher
    deps: [models/teachers, data/dataset/dataset.json, data/scan/code/select_teacher]
    params: [select_teacher, teachers, metric]
    outs: [models/ranking, reports/teachers.json]

  soft_labels:
    foreach: ${sources}
    do:
      cmd: python -m meddistill.stages.soft_labels ${key}
      deps: ["${item.from}", data/dataset, data/scan/code/soft_labels]
      params: ["sources.${key}", augment, seed]
      outs: ["data/banks/${key}"]

  distill:
    foreach: ${students}
    do:
      cmd: python -m meddistill.stages.distill ${key}
      deps: ["data/banks/${item.source}", data/dataset, "data/scan/students/${key}", data/scan/code/distill]
      params: ["students.${key}", augment, metric, seed, privacy]
      outs: ["models/students/${key}"]

  train_control:
    foreach: ${students}
    do:
      cmd: python -m meddistill.stages.train_control ${key}
      deps: [data/dataset, "data/scan/controls/${key}", data/scan/code/train_control]
      params: [augment, metric, seed]
      outs: ["models/controls/${key}"]

  evaluate:
    cmd: python -m meddistill.stages.evaluate
    deps: [models/teachers, models/students, models/controls, data/dataset, data/scan/store, data/scan/code/evaluate]
    params: [evaluate, teachers, sources, students, metric, name]
    outs: [models/student, models/exported, reports/evaluation.json, reports/plots]
    metrics: [reports/metrics.json]

  explain:
    cmd: python -m meddistill.stages.explain
    deps: [models/exported, reports/evaluation.json, reports/teachers.json, data/manifest.csv, data/scan/code/explain]
    params: [explain]
    outs: [reports/report.html, reports/heatmaps]

  register:
    cmd: python -m meddistill.stages.register
    deps: [models/student, reports/evaluation.json, reports/report.html, data/scan/code/register, data/scan/turn]
    params: [name]
    outs: [{reports/register.json: {persist: true}}]

plots:
  - reports/plots/curves: {x: epoch, y: val_balanced_accuracy}
  - reports/plots/confusion.csv: {template: confusion, x: predicted, y: actual, title: The shipped model on test data}
