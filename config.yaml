# Runs to build when the command names none. Each is a path, a glob, or a mapping with
# path, name, title, notes, and its own expect, card and predictions. Paths are relative to this file.
# `after` names the run whose weights this one started from, as in {path: runs/dpo, after: sft}.
runs:
  - examples/*/
  - path: examples/whisper-ward
    notes: A fine-tune of openai/whisper-tiny on commands for a hospital ward. The speech is synthetic.
    predictions: {by: [voice]}

# The kinds of log that are read: trainer_state.json, TensorBoard's event files, W&B's own log, JSON lines,
# console output, CSV and TSV, a notebook's saved outputs, and the "Training results" table of a model card.
sources: [state, events, wandb, jsonl, console, csv, notebook, card]

# For a CSV with unusual headers: the step column, the epoch column, and a name for the series if its column is
# only called Value.
columns: {step: null, epoch: null, value: null}

# Where reports go, and which of html, md, json, csv and paper are written.
output: output
formats: [html, md, json]

# The title of the comparison page, or of the report when there is one run.
title: null
# Markdown shown on every report that has no notes of its own.
notes: null
# A PNG, JPEG, GIF, WebP or SVG image for the top of every page.
logo: null
# The sections of a report, in their order. One that is not listed is left out.
sections: [findings, notes, results, predictions, figures, history, details]
# A folder of Jinja templates that is searched before the built-in ones.
templates: null
# true copies the error message of a crash into the report. It may contain a host, a user, a token or training data.
quote_errors: false

markdown:
  # png or svg files beside the page, or embedded: one file, which GitHub shows without its images.
  images: png

metrics:
  # Patterns in this section match whole words of a name: wer matches eval_wer and
  # eval_wer_ortho, but not eval_answer. * stands for any letters. The match nearest the end
  # of a name wins, so reward_std is a std. Your directions and units are added to these.
  # min: lower is better. max: higher is better. none, or no match: the metric has no best.
  directions: {
    loss: min, ploss: min, nll: min, perplexity: min, ppl: min, bpb: min, error: min,
    wer: min, cer: min, ter: min, eer: min, der: min, error_rate: min, fid: min,
    mse: min, rmse: min, mae: min, mape: min, smape: min,
    accuracy: max, accuracies: max, acc: max, f1: max, precision: max, recall: max,
    exact_match: max, exact: max, em: max, auc: max, auroc: max, iou: max, miou: max, dice: max,
    bleu: max, sacrebleu: max, chrf: max, meteor: max, comet: max, bertscore: max, rouge*: max,
    matthews_correlation: max, mcc: max, pearson*: max, spearman*: max, r2: max, psnr: max, ssim: max,
    map: max, map50: max, map_50: max, map_75: max, mar: max, mar_100: max, mrr: max, ndcg: max,
    ap: max, sequential_score: max, negative_mse: max, neg_mse: max,
    reward: max, rewards: max, margins: max, objective/scores: max,
    std: none, var: none, scale: none, weight: none, coef: none, threshold: none,
    number: none, support: none, count: none, chosen: none, rejected: none, non_score_reward: none,
    min_reward: none, mean_reward: none, max_reward: none,
  }
  # Metrics shown in percent, and the unit they were logged in: fraction, percent, or auto to
  # let the run's files decide. none shows a metric as it was logged.
  units: {wer: auto, cer: auto}
  # The label of a series, by its logged name or by its name without the eval set: {wer_ortho: Orthographic WER}
  labels: {}
  # The role of a series, if its name does not show it: {objective: training-loss}. One of training-loss,
  # eval-loss, metric, reward, learning-rate, gradient-norm, loss-scale, bookkeeping and other.
  roles: {}
  # The headline metric is the first of main that was logged, else the task metric that selected the checkpoint,
  # else the first for that kind of training, else any other with a direction, else the eval loss.
  main: []
  headline:
    supervised: [wer, cer, bleu, sacrebleu, rougel, rouge_l, rouge*, sequential_score, ndcg, f1, map, map50_95, map50, iou,
                 matthews_correlation, spearman*, pearson*, exact_match, accuracy, acc, rmse, mse, mae]
    preference: [rewards/accuracies, rewards/margins]
    reinforcement: [reward]
  # Kept in report.json, but given no figure and no place among the results.
  bookkeeping: [runtime, per_second, per_sec, time, eta, elapsed, num_tokens, tokens_seen, total_tokens,
                flos, mem, memory, samples, episode, eps, percentage, total_steps, current_steps, train_speed]
  # A metric with more variants than this (f1 for each of 40 classes) goes to the per-class table,
  # except for the variants that these words mark as a mean over the classes.
  max_variants: 8
  aggregates: [overall, macro, micro, weighted, mean, avg, average, total]

# Figures, by an id of your choice. series holds globs over the logged names, or over the Trainer's own
# for them: loss also finds train/loss. A figure takes what it leaves unset from figure_defaults.
# To hide one, write for example: grad-norm: {hide: true}
figures:
  reward:
    title: Reward
    series: [reward, eval_reward, objective/rlhf_reward, objective/scores, env/reward_mean]
    unit: reward
  reward-accuracy:
    title: Reward accuracy
    series: [rewards/accuracies, "*_rewards/accuracies"]
    unit: accuracy
  reward-margin:
    title: Reward margin
    series: [rewards/margins, "*_rewards/margins"]
    unit: margin
  chosen-and-rejected:
    title: Reward of chosen and rejected responses
    series: [rewards/chosen, rewards/rejected, "*_rewards/chosen", "*_rewards/rejected"]
    unit: reward
  loss:
    title: Loss
    series: [loss, eval_loss, "*_loss"]
    unit: loss
  error-rate:
    title: Error rate
    series: [wer, cer, "*_wer", "*_cer", "*_wer_*", "*_cer_*"]
    unit: error rate
  learning-rate:
    title: Learning rate
    series: [learning_rate, lr]
    unit: learning rate
    scale: linear
    smoothing: 0
  grad-norm:
    title: Gradient norm
    series: [grad_norm]
    unit: gradient norm
  fp16-scale:
    title: fp16 loss scale
    series: [fp16_scale, loss_scale]
    unit: loss scale
    scale: log2
    smoothing: 0
    style: steps

figure_defaults:
  title: null
  series: []
  # The label of the vertical axis.
  unit: null
  # linear, log, log2, or auto: a log axis for a fall over more than a decade, and a log axis or a clipped one
  # where a few values would flatten the rest.
  scale: auto
  # The weight of the moving average, from 0 (off) to below 1, or auto to suit the length of the log.
  smoothing: auto
  # line or steps.
  style: line
  # The horizontal axis: step, epoch or tokens (where the log has them), on a linear or log scale.
  x: step
  x_scale: linear
  # The lower and upper end of each axis, in the unit shown. null leaves an end to the data.
  x_limits: [null, null]
  y_limits: [null, null]
  # For the curves in the legend's order, such as [teal, "#d55e00"].
  colours: []
  hide: false

# Ids of figures to put first, in this order.
figure_order: []
# The other series are grouped by metric, and drawn in up to this many figures.
max_other_figures: 20

# Required bounds for the result, in the logged unit: {eval_wer: {max: 0.2}, eval_f1: {min: 0.9}}.
# A score outside its bounds, or one that was not logged, is an error. A run's own expect is added to this.
expect: {}

# The checks, in the order in which they run. Each can be switched off with enabled: false.
# Rises, gains, shares, recalls and tolerances are fractions: 0.04 is 4%.
findings:
  damaged-log: {enabled: true}
  crash: {enabled: true}
  broken-weights: {enabled: true}
  other-weights: {enabled: true}
  non-finite: {enabled: true, min_rows: 3}
  divergence: {enabled: true, rise: 0.3, noise_multiple: 4}
  loss-scale: {enabled: true, collapsed_at: 1}
  huge-gradients: {enabled: true, norm: 10000, gain: 0.1}
  schedule: {enabled: true, share: 0.1}
  kl-jump: {enabled: true, ratio: 5}
  cut-off: {enabled: true, share: 0.9}
  unknown-references: {enabled: true, share: 0.5}
  no-progress: {enabled: true, gain: 0.01}
  at-chance: {enabled: true}
  high-wer: {enabled: true}
  ignored-class: {enabled: true, recall: 0.1, min_examples: 20}
  stall: {enabled: true, share: 0.1}
  chosen-collapse: {enabled: true, ratio: 1.8}
  loss-spike: {enabled: true, rise: 0.25, noise_multiple: 5}
  decoding-loops: {enabled: true, share: 0.5}
  overfitting: {enabled: true, rise: 0.04, noise_multiple: 1.65}
  wrong-best: {enabled: true, worst_share: 0.25}
  metric-regression: {enabled: true, rise: 0.05, noise_multiple: 3}
  expectation: {enabled: true}
  misleading-summary: {enabled: true, tolerance: 0.01}
  grad-spike: {enabled: true, ratio: 10}
  still-improving: {enabled: true, gain: 0.01}
  epoch-steps: {enabled: true, gain: 0.05}
  scaled-loss: {enabled: true, ratio: 2.8}

comparison:
  # steps, epochs, progress (share of the plan), or auto: steps unless lengths differ twentyfold.
  axis: auto
  # With more than 8 runs or groups, this many get a colour and the rest are grey.
  highlight: 5
  # By the name of a run or group: {baseline: black}
  colours: {}
  # auto groups runs that differ only in their seed, and none switches that off. Or by hand, with globs over
  # the runs' names: {small: ["small-*"], large: ["large-*"]}
  groups: auto
  # true ranks all runs that have the same headline metric, even where their logs do not show one task.
  comparable: false
  # A run or group to compare all others with.
  baseline: null
  # result: rank by the score of the saved model. best: rank by the best evaluation.
  rank_by: result

predictions:
  # A file of saved predictions, relative to the run. By default, one with a usual name such as predictions.json.
  file: null
  # Its columns, where their names are not the usual ones.
  reference: null
  prediction: null
  # How many of the worst examples are quoted. At 0, no text from the dataset is published.
  examples: 0
  # Columns to break the score down by, such as [speaker]. Their values are then published.
  by: []

diff:
  # How much worse a run may get before `reportgen diff` fails: 2% of its headline metric, or for one metric
  # eval_wer=2%, or eval_wer=0.005 in the logged unit.
  max_regression: []

card:
  # For the model-index: a task such as text-classification, a dataset's id on the Hub, its config and the split.
  task: null
  dataset: null
  dataset_config: null
  split: null
  # How many of the report's first figures the card shows.
  figures: 1
