runs:
  - path: model
    name: kept
    title: A stored title
    notes: Stored *notes*.
    expect: {eval_wer: {max: 30}}
    card: {task: automatic-speech-recognition, dataset: speech, dataset_config: clean, split: validation}
    predictions: {file: heard.csv, reference: said, prediction: heard, examples: 1, by: [speaker]}
  - runs/*
sources: [state, events, wandb, csv, notebook]
columns: {step: update}
output: site
formats: [html, md, json, csv, paper]
templates: look
logo: logo.svg
sections: [notes, results, predictions, figures, findings]
metrics:
  labels: {wer: Word errors}
  roles: {objective: training-loss}
  headline: {supervised: [wer, f1]}
  units: {wer: percent}
figures:
  mine: {title: Mine, series: [eval_wer], x: step, x_scale: log, x_limits: [5, null], y_limits: [0, 60], colours: [teal]}
expect: {eval_wer: {min: 0}}
findings:
  stall: {enabled: true, share: 0.2}
  huge-gradients: {norm: 50000}
  at-chance: {enabled: false}
  ignored-class: {enabled: true}
  high-wer: {enabled: false}
comparison:
  groups: {small: ["small-*"]}
  comparable: true
  baseline: kept
  rank_by: best
  colours: {small: "#d55e00"}
diff: {max_regression: [2%]}
quote_errors: true
