"""The other shape of study: a long sheet with its own split, three modalities, Chinese grades and no reports."""

from mrdf.core.files import read_json
from tests.helpers import read_rows, run, run_stages, save_fundus, write_rows

GRADES = ["正常", "<轻度>", "重度"]
SETTINGS = [
    "train.epochs=6",
    "train.batch_size=4",
    "images.size=32",
    "model.rates=[2]",
    "candidates.frozen={train: {learning_rate: 1.0e-9}}",
    "data.columns.groups=[site]",
    f"evaluation.grades=[{', '.join(GRADES)}]",
]


def test_from_init_to_prediction(tmp_path, monkeypatch):
    rows = [["case_id", "patient_id", "modality", "path", "label", "split", "site"]]
    for n in range(60):
        side = "train" if n < 42 else "val" if n < 48 else "test"
        for k, modality in enumerate(["cfp", "ffa", "ffa", "红外"][: 2 + n % 4]):
            colour = [(200, 90, 40), (40, 200, 90), (90, 40, 200)][n % 3] if modality == "cfp" else (150, 150, 150)
            path = save_fundus(tmp_path / f"{n}-{k}.png", 10 * n + k, colour=colour)
            rows.append([n, n, modality, path.name, GRADES[n % 3], side, "AB"[n % 2]])
    write_rows(tmp_path / "cases.csv", rows)
    run(
        tmp_path, "mrdf", "init", "study", "--sheet", "cases.csv", "--preset", "demo", *(f"--set={s}" for s in SETTINGS)
    )
    study = tmp_path / "study"
    run_stages(study, monkeypatch, "mrdf 0", "frozen 0")
    metrics = read_json(study / "results/metrics.json")
    assert (metrics["best"], metrics["synthetic"]) == ("mrdf", False)
    assert metrics["candidates"]["mrdf"]["f1"] == {"mean": 1, "std": None, "pooled": 1}
    assert [row["case_id"] for row in read_rows(study / "results/cross_validated.csv")] == list(map(str, range(48, 60)))
    assert [(row["site"], row["Cases"]) for row in read_rows(study / "results/tables/group_1.csv")] == [
        ("A", "6"),
        ("B", "6"),
    ]
    page = (study / "results/report.html").read_text()
    assert "&lt;轻度&gt;" in page and "<轻度>" not in page and "quadratic" in page and "Synthetic" not in page
    write_rows(tmp_path / "new.csv", [[row[0], *row[2:4]] for row in (rows[0], *rows[:-12:-1])])
    run(study, "mrdf", "predict", "../new.csv", "--out", "predictions.csv")
    predictions = {row["case_id"]: row for row in read_rows(study / "predictions.csv")}
    assert (predictions["59"]["prediction"], predictions["59"]["model"]) == ("重度", "mrdf/1")
    assert (predictions["59"]["views_used"], predictions["59"]["report"]) == ("cfp_1;ffa_1;ffa_2;红外_1", "")
