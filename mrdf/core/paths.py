"""Where things lie in a workspace. Commands run from its root."""

from pathlib import Path

# The installed package: these two paths are not in the workspace.
PACKAGE = Path(__file__).parents[1]
# A wheel carries the checkout's workspace files and benchmarks; a checkout has them at its root.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent

PHANTOM = Path("data/phantom")
PIPELINES = Path("pipelines")
WEIGHTS = Path("weights")
# What `mrdf serve --record` keeps. It cannot be made again.
RECORDS = Path("records")

# Local, and made again when missing.
LOCAL = Path(".mrdf")
CACHE = LOCAL / "cache"
CHECKPOINTS = LOCAL / "checkpoints"
LOCKS = LOCAL / "locks"
FLOW_LOCK = LOCKS / "flow"
LOGS = LOCAL / "logs"
LAST_RUN = LOCAL / "last_run.json"
NOTIFIED = LOCAL / "notified.json"
PREFECT = LOCAL / "prefect"
PREFECT_PASSWORD = PREFECT / "password"
RAY = LOCAL / "ray"

# Passed between stages.
WORK = Path("work")
CODE = WORK / "code"
SHEET = WORK / "sheet.json"
CHECKED = WORK / "checked.json"
DATA_SUMMARY = WORK / "data_summary.json"
DATASET = WORK / "dataset.json"
GROUPS = WORK / "groups.json"
COLUMNS = WORK / "columns.json"
SPLITS = WORK / "splits.json"
START = WORK / "start"
CANDIDATE_FOLDS = WORK / "candidates"
ABLATION_FOLDS = WORK / "ablations"
PLAN = WORK / "plan"
TABLE_FOLDS = WORK / "tables"
EVALUATION = WORK / "evaluation.json"
CHOICE = WORK / "choice.json"
CALIBRATION = WORK / "calibration.json"
OUT_OF_FOLD = WORK / "out_of_fold"
ABLATION = WORK / "ablation.json"
BASELINES = WORK / "baselines.json"
FINAL_WEIGHTS = WORK / "final/model.safetensors"
FINAL_RUN = WORK / "final/run.json"
FINAL_COHORT = WORK / "final/cohort.json"
BUNDLE = WORK / "bundle"
HOLDOUT_PREDICTIONS = WORK / "holdout.npz"

RESULTS = Path("results")
CHECKS_PAGE = RESULTS / "checks.html"
LEFT_OUT = RESULTS / "left_out.csv"
SPLITS_TABLE = RESULTS / "splits.csv"
METRICS = RESULTS / "metrics.json"
ABLATION_METRICS = RESULTS / "ablation.json"
PLOTS = RESULTS / "plots"
TABLES = RESULTS / "tables"
CROSS_VALIDATED = RESULTS / "cross_validated.csv"
HOLDOUT_TABLE = RESULTS / "holdout.csv"
SUSPECT_LABELS = RESULTS / "suspect_labels.csv"
FIGURE_FILES = RESULTS / "figures"
REGISTRATION = RESULTS / "registration.json"
STUDY_PAGE = RESULTS / "report.html"
MONITOR_PAGE = RESULTS / "monitor.html"

# The registry.
MLFLOW_DATABASE = Path("mlflow.db")
MLFLOW_ARTIFACTS = Path("mlartifacts")
REGISTRY = Path("registry")
FORGOTTEN = REGISTRY / "forgotten.json"


def fetched_weights(network: str) -> Path:
    return WEIGHTS / f"{network}.safetensors"


def cohort_path(bundle_id: str) -> Path:
    return REGISTRY / f"{bundle_id}.json"


def site_cases_path(bundle_id: str) -> Path:
    return REGISTRY / "sites" / f"{bundle_id}.json"
