# Every setting of this workspace. `dvc repro` reruns just the stages that a change affects.
format: 1

data:
  # A CSV, TSV or xlsx sheet; a pattern such as data/sheets/*.csv; or a folder with a folder per class.
  # With null, the synthetic phantom below is generated and used.
  sheet: null
  # The folder that image paths start from. With null, the sheet's folder.
  images: null
  # Of a text sheet. Chinese Excel's CSV is gb18030; Excel's Unicode Text is utf-16.
  encoding: utf-8
  # Needed only when several worksheets of an xlsx file hold cases.
  worksheet: null
  # Which column holds what. With null, the standard header is used if it is there; with "", none is.
  # `grade` also names a column for each eye, such as grade_os and grade_od.
  columns:
    case: null
    patient: null
    # L or R, OD or OS, left or right, 左 or 右.
    eye: null
    # A wide sheet: each modality's columns, one a view, such as {cfp: [cfp], ffa: [ffa_1, ffa_2]}.
    modalities: {}
    # A long sheet, one row an image. `view` orders a case's frames; without it, file names do.
    modality: null
    path: null
    view: null
    # One class a case.
    label: null
    # Several classes a case: one column that lists them, or a 0/1 column for each.
    labels: []
    # Further targets, each a column with one class a case, such as [oedema]. A case may lack some.
    other_labels: []
    report: null
    # The sheet's own train, val and test. Then split.folds must be [0].
    split: null
    # Columns to break the results down by, such as [site, camera].
    groups: []
    # Columns made of others, to be named above, such as {cfp: "RET{id:03}OD.jpg"}.
    templates: {}
    # A case is one eye: rows that share a case id are split by their eye.
    by_eye: false
    # With no patient column, names such as 10_left, A7_OD and 0012R give the patient. For other namings, a regular
    # expression such as '(?P<eye>[LR])-(?P<patient>\d+)'; with "", nothing is linked.
    eye_pattern: null
    # Filled in a model's bundle: the entries of `modalities` that hold multi-frame files.
    sequences: {}
  # A longer sequence of frames is sampled evenly down to this.
  max_views: 8
  # Classes that were renamed or merged, such as {mild: early, moderate: early}. Sheets, reviews and older versions are
  # read by the new names. For a further target: {oedema: {1: present, 2: present}}.
  rename_classes: {}
  # Each kind of problem stops the run unless it says skip_case, skip_image (the first four) or keep
  # (colour_in_grey and the last three). What is left out is listed in results/left_out.csv, and counted.
  on_problem:
    missing_image: stop
    unreadable_image: stop
    blank_image: stop
    colour_in_grey: stop
    no_image: stop
    no_label: stop
    no_patient: stop
    conflict: stop
    lone_class: stop
    oversized_report: stop
    error_cell: stop

# Synthetic cases of 1 CFP and 4 FFA views, used while data.sheet is null.
phantom:
  cases: 600
  size: 128
  seed: 0

images:
  # The side of the square that the model sees; a multiple of the backbone's patch size.
  size: 48
  # Crop photographs to the retina. OCT scans are always left whole.
  crop: true
  # Of a multi-frame DICOM or TIFF file: a number from 1, or middle. With null, its frames are a sequence of views.
  frame: null

reports:
  # With null, as many as the longest training report has.
  max_sentences: null
  # A longer sentence is split at its clauses.
  max_words: 20
  # A word or clause enters a model only from this many different patients; 3 at least.
  min_patients: 3
  # Regular expressions for your own headers and signatures, besides the built-in ones.
  remove: []

split:
  # A list, because DVC makes a training stage of each: [0, 1, 2] for three folds.
  folds: [0, 1, 2, 3, 4]
  # The share of patients kept from all training, to compare versions on. 0 gives plain folds.
  holdout: 0.15
  # One of data.columns.groups, such as site, to make each of its values a fold. With null, folds are stratified.
  leave_out: null
  seed: 0

model:
  # Any plain ViT that timm knows, and arguments that change it.
  backbone: vit_tiny_patch16_224
  backbone_args: {patch_size: 8, embed_dim: 48, num_heads: 2, mlp_ratio: 2.0, final_norm: false}
  # true fetches the backbone's weights once; or the path of a .safetensors or .pth file; or false.
  pretrained: false
  # L1: how many of the backbone's blocks are kept.
  depth: 1
  # How many of those are not trained. Without train.augment they run once an image, not once an epoch.
  frozen_blocks: 0
  # Before any frozen blocks, add this many times each pixel's difference from its surroundings, for faint lesions.
  contrast: 0.0
  # Add a linear path from the frozen blocks to the logits, fitted in closed form.
  probe: false
  # Add a head that scores each patch and pools the strongest. Heatmaps then have a cell for each patch.
  patch_head: false
  # Pool this many tokens a side into one before fusion. The paper has 1.
  token_pool: 1
  # Put a neck of this width before the fusion. With null, as in the paper, it gets the backbone's own tokens.
  fusion_width: null
  position_embedding: true
  view_embedding: true
  # Fusion across views, in windows of M x M tokens. Without it, views are averaged.
  mfswfm: true
  window: 3
  # Fusion across modalities: one MMCAM for each rate r. Without it, their tokens are concatenated.
  cfft: true
  rates: [8, 4, 2]
  lrcl: true
  # Heads (h) and the FFN's expansion in the fusion modules.
  heads: 2
  mlp_ratio: 2.0
  # The paper's mean over tokens, or mean_max, which also keeps each feature's peak.
  pooling: mean_max
  dropout: 0.0
  # Build drafts from whole clauses that doctors wrote, and train no decoder. With false, Re-LSTM writes word by word.
  composer: true
  # Hidden units and word embeddings of Re-LSTM.
  decoder_width: 64
  # Also give Re-LSTM the diagnosis, so that drafts follow it. The paper does not.
  guided_decoder: true
  # Sample this many drafts too, and keep the one that agrees most with the rest. With 0, the likeliest words in turn.
  draft_samples: 0
  # Use only these, such as [cfp]. With null, all.
  modalities: null

train:
  epochs: 12
  batch_size: 16
  # Take a batch this many cases at a time and add up their gradients, to fit a GPU's memory. With null, all at once.
  micro_batch: null
  learning_rate: 0.002
  # The backbone's and Re-LSTM's learning rates, as multiples of that one.
  backbone_rate_scale: 1.0
  decoder_rate_scale: 5.0
  # Each block of the backbone learns at this share of the rate of the one above it.
  layer_decay: 1.0
  weight_decay: 0.01
  # cosine warms up and then falls to 0; plateau divides by 10 when the validation loss stalls for 10 epochs.
  schedule: cosine
  # The largest norm of the gradient, or null.
  clip_norm: 2.0
  # last; average, of the weights over the second half of the epochs; or best, by the validation loss.
  # With best or plateau, a tenth of the training cases is kept back for that.
  keep_epoch: best
  # From 0, every case alike, to 1, every class alike.
  class_balance: 0.0
  # The joint loss's three lambdas.
  loss_weights: {label: 1.0, stop: 0.1, word: 0.1}
  # Any of jitter (small shifts and zooms), colour, flip and rotate. The last two falsify "left" and "superior".
  augment: []
  # The share of training cases that lose one of their modalities, so that prediction copes without one.
  modality_dropout: 0.0
  # Fit each class's bias and, in multi-label, its threshold out of fold. With false, the network's own decisions stand.
  tune_thresholds: true
  # auto, cpu, cuda or cuda:1.
  device: auto
  # Spread each batch over this many GPUs of one machine, or CPU processes.
  processes: 1
  # auto uses mixed precision where the hardware gains from it; or fp32.
  precision: auto
  # A registered version's number or alias, to continue from its weights. Its patients are then never scored.
  start_from: null
  seed: 0

# A variant lists the keys of `model` and `train`, and any `images: {size: ...}`, in which it differs. Each is cross-validated.
# The best candidate is registered.
candidates:
  mrdf: {}

# Ablations are compared with the best candidate, and never registered.
# One may be a method of your own: {method: methods/mine.py}.
ablations:
  cfp_only: {model: {modalities: [cfp]}}

# Whole tables of the paper to run as well. Ablations: table5, table6, table7, table8 and modalities.
# Other methods: table2, table3, table4 and fig6. Or single rows, such as no_cfft or resnet18.
tables: []

# For the methods other than MRDF.
methods:
  # The side that their images are resized to.
  size: 224
  # A timm CNN, such as resnet18, in place of the ResNet-152 that the report methods have.
  encoder: null
  # Make each network tiny and untrained, to try a table quickly.
  reduced: false
  # Keys of `train` that differ for them, such as {epochs: 10}.
  train: {}

evaluation:
  # What the best candidate is chosen by: f1 (macro), accuracy, auroc or kappa.
  metric: f1
  # The first target's classes in order, if they are grades, such as [none, NPDR, PDR]. Kappa is then quadratic.
  grades: []
  # Screening: the first target's classes that need a referral, such as [2, 3, 4]. Predictions gain refer and p_refer.
  refer: []
  # The share of those cases that must be referred. The threshold is fitted out of fold, with a margin.
  sensitivity: 0.9
  # A target's classes that mean a poor image, such as {quality: [poor]}. Such a case gets no diagnosis.
  ungradable: {}
  # The share of cases that are flagged for review, the likeliest and costliest errors first.
  review_budget: 0.2
  # Of the bootstrap over patients that gives the 95% intervals.
  resamples: 1000

registry:
  # A model of the phantom gets "-synthetic" after this name.
  name: mrdf
  # An MLflow server. With null, MLFLOW_TRACKING_URI if that is set, else mlflow.db in this folder.
  tracking_uri: null

# When `mrdf promote` lets a challenger replace the champion. Both are scored on the cases that neither trained on.
gate:
  # What is compared, together with AUROC and log loss: f1 (macro), accuracy, auroc or kappa.
  # In screening, specificity is compared, and this is guarded.
  metric: f1
  # A challenger whose metric is lower by more than this does not pass, whatever the other two show.
  margin: 0.05
  # With fewer patients that neither has trained on, the champion stays.
  min_patients: 20
  # A class, or the reports, with fewer cases than this is listed as unchecked.
  min_cases: 5
  # Refuse when the whole interval shows a class's recall to fall by more than this.
  recall_drop: 0.05
  # Or ROUGE-L to fall, or a rate of faulty drafts to rise, by more than this.
  report_drop: 0.02
  # Refuse when the whole interval shows a case to take more than this many times as long.
  latency_ratio: 3.0

# For `mrdf schedule` and `mrdf run`.
schedule:
  # Retraining holds back cases that are unlabelled, half-copied or of a rare new class, and fails above this share.
  max_held_back: 0.1
  # A command to run when a flow fails or the monitor finds a change, such as [mail, -s, MRDF, me@example.org].
  # It reads the summary on stdin.
  notify: []

# Lets the flows train folds and variants side by side. `dvc repro` always takes them in turn.
cluster:
  # local starts Ray on this machine; or a Ray cluster's address, such as head:6379. With null, no Ray.
  ray: null
  # The CPU cores that each run takes. Where there are GPUs, it also takes train.processes of those.
  cores: 4
