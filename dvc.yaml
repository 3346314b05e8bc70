# The stage graph. Settings are in params.yaml. work/code/<stage> is a hash of the code and libraries that a
# stage runs, and work/code/files_of_* of the files that settings name, such as weights.
stages:
  code:
    cmd: mrdf stage code
    meta: {format: 2}
    always_changed: true
    outs:
      - work/code:
          cache: false
          # A `dvc repro` that is turned away during a scheduled run must not delete it.
          persist: true

  ingest:
    cmd: mrdf stage ingest
    always_changed: true
    deps: [work/code/ingest]
    outs:
      - work/sheet.json:
          cache: false

  validate:
    cmd: mrdf stage validate
    deps: [work/code/validate, work/sheet.json]
    params:
      - data.max_views
      - data.on_problem
      - images
      - reports
      - split.folds
      - schedule.max_held_back
      - evaluation.grades
      - evaluation.refer
      - evaluation.ungradable
    outs: [work/checked.json, work/data_summary.json, results/left_out.csv]

  preprocess:
    cmd: mrdf stage preprocess
    deps: [work/code/preprocess, work/checked.json]
    params: [images, reports]
    outs: [work/dataset.json, work/columns.json, work/groups.json]

  split:
    cmd: mrdf stage split
    deps: [work/code/split, work/dataset.json, work/groups.json]
    params: [split, train.keep_epoch, train.schedule, train.start_from, candidates, ablations]
    outs: [work/splits.json, results/splits.csv, work/start]

  train:
    matrix:
      variant: ${candidates}
      fold: ${split.folds}
    cmd: mrdf stage train ${item.variant} ${item.fold}
    deps: [work/code/train, work/code/files_of_candidates, work/dataset.json, work/splits.json]
    params: [model, train, reports, "candidates.${item.variant}"]
    outs: ["work/candidates/${item.variant}/${item.fold}"]

  evaluate:
    cmd: mrdf stage evaluate
    deps: [work/code/evaluate, work/dataset.json, work/candidates]
    params: [candidates, evaluation, split.folds]
    outs: [work/evaluation.json, work/choice.json, results/cross_validated.csv, work/calibration.json, work/out_of_fold]
    metrics:
      - results/metrics.json:
          cache: false
    plots:
      - results/plots/training.csv:
          cache: false
          title: Validation loss, mean over folds
          x: epoch
          y: validation_loss
      - results/plots/reliability.csv:
          cache: false
          title: Reliability
          x: confidence
          y: frequency
      - results/plots/classes.csv:
          cache: false
          title: F1 of each class
          template: bar_horizontal
          x: f1
          y: class

  final:
    cmd: mrdf stage final
    deps: [work/code/final, work/code/files_of_candidates, work/dataset.json, work/splits.json, work/choice.json]
    params: [model, train, reports, candidates]
    outs: [work/final]

  export:
    cmd: mrdf stage export
    deps:
      - work/code/export
      - work/final
      - work/evaluation.json
      - work/dataset.json
      - work/splits.json
      - work/columns.json
      - work/data_summary.json
      - work/calibration.json
    params: [registry.name, evaluation, data.on_problem.blank_image]
    outs: [work/bundle, work/holdout.npz]

  register:
    cmd: mrdf stage register
    always_changed: true
    deps: [work/bundle, work/evaluation.json]
    outs:
      - results/registration.json:
          cache: false
          persist: true

  plan:
    cmd: mrdf stage plan
    deps: [work/code/plan, work/dataset.json, work/candidates]
    params: [model, train, reports, candidates, ablations, tables, methods]
    outs: [work/plan]

  train_ablation:
    matrix:
      variant: ${ablations}
      fold: ${split.folds}
    cmd: mrdf stage train ${item.variant} ${item.fold}
    deps: [work/code/train, work/code/files_of_ablations, work/dataset.json, work/splits.json]
    params: [model, train, reports, methods, "ablations.${item.variant}"]
    outs: ["work/ablations/${item.variant}/${item.fold}"]

  train_table:
    matrix:
      table: ${tables}
      fold: ${split.folds}
    cmd: mrdf stage table ${item.table} ${item.fold}
    deps: [work/code/table, work/code/files_of_tables, work/dataset.json, work/splits.json, "work/plan/${item.table}.json"]
    outs: ["work/tables/${item.table}/${item.fold}"]

  ablation:
    cmd: mrdf stage ablation
    deps:
      - work/code/ablation
      - work/dataset.json
      - work/evaluation.json
      - work/plan
      - work/ablations
      - work/tables
      - work/out_of_fold
    params: [ablations, tables, evaluation]
    outs: [work/ablation.json]
    metrics:
      - results/ablation.json:
          cache: false

  baselines:
    cmd: mrdf stage baselines
    deps:
      - work/code/baselines
      - work/dataset.json
      - work/splits.json
      - work/evaluation.json
      - work/out_of_fold
      - work/code/files_of_candidates
    params: [evaluation]
    outs: [work/baselines.json]

  report:
    cmd: mrdf stage report
    deps:
      - work/code/report
      - work/data_summary.json
      - work/dataset.json
      - work/splits.json
      - work/groups.json
      - work/evaluation.json
      - work/ablation.json
      - work/baselines.json
      - results/registration.json
      - work/out_of_fold
      - work/bundle
      - work/checked.json
      - work/holdout.npz
    params: [evaluation]
    outs:
      - results/report.html
      - results/tables:
          # People keep their own files here too.
          persist: true
      - results/figures:
          persist: true
      - results/holdout.csv
      - results/suspect_labels.csv
