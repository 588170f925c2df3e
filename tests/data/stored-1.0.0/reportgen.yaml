runs:
  - path: model
    name: kept
    title: A stored title
    notes: Stored *notes*.
output: site
formats: [html, md, json]
templates: look
markdown: {images: svg}
metrics:
  directions: {hits: max}
  units: {wer: percent}
  main: [wer]
figures:
  mine: {title: Mine, series: [eval_wer], unit: errors, scale: log, smoothing: 0, style: line}
  learning-rate: {hide: true}
figure_order: [mine]
max_other_figures: 3
findings:
  overfitting: {enabled: true, rise: 0.1, noise_multiple: 2}
comparison: {axis: epochs, highlight: 3}
card: {task: automatic-speech-recognition, dataset: speech, figures: 1}
