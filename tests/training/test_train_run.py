import copy

import numpy as np
import pytest
import torch

from mrdf.config.preparation_params import ReportParams
from mrdf.config.recipe import Recipe, TrainParams
from mrdf.core.errors import InputError
from mrdf.data.schema import Target
from mrdf.data.splits import Partition
from mrdf.data.text.vocabulary import SPECIAL
from mrdf.evaluation.run_record import DESCRIPTIONS_FILE
from mrdf.models.fundus_model import FundusModel
from mrdf.training import checkpoints
from mrdf.training.augment import augment
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.closed_form import initialize_from_data
from mrdf.training.hardware import choose_hardware
from mrdf.training.loader import CaseLoader
from mrdf.training.losses import JointLoss
from mrdf.training.optimizer import create_optimizer, learning_rate
from mrdf.training.predicting import predict_logits
from mrdf.training.train_run import TrainingRun
from tests.helpers import case, dataset_of, schema_of, stand_in_backbone, store_of, tiny_model, view

REPORTS = [[["dark", "eye", "."]], [["bright", "eye", "."], ["recheck", "."]]]


@pytest.fixture
def train(tmp_path):
    """Trains on dark against bright images. Every fifth case has no report."""
    cases = [case(n, labels=[n % 2], sentences=REPORTS[n % 2] if n % 5 else []) for n in range(48)]
    rng = np.random.default_rng(0)
    store = store_of(
        tmp_path, {member.id: rng.integers(0, 100, (16, 16, 3)) + 150 * (n % 2) for n, member in enumerate(cases)}
    )

    def train(parts=None, multi_label=False, checkpoint=None, model=None, targets=(), **changes):
        settings = {"epochs": 3, "batch_size": 8, "learning_rate": 0.005, "schedule": "cosine", "device": "cpu"}
        recipe = Recipe(
            model=model or tiny_model(dropout=0.1), train=TrainParams(**settings | changes), reports=ReportParams()
        )
        checkpoint, dataset = (
            checkpoint or Checkpoint(tmp_path / "checkpoint", str(rng.random())),
            dataset_of(cases, 2, multi_label),
        )
        dataset.layout.targets += targets
        return TrainingRun(
            "test", recipe, dataset, parts or train.parts, store, checkpoint, tmp_path / "decoder"
        ).train()

    train.parts, train.store = Partition(cases[:32], cases[32:40], cases[40:]), store
    return train


def with_wrong_labels(cases, sentences):
    for n, member in enumerate(cases):
        member.labels, member.sentences = {"label": [f"class {1 - n % 2}"]}, sentences


def same_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))


@pytest.mark.parametrize("multi_label", [False, True])
def test_learns_labels_and_reports(train, multi_label):
    run = train(multi_label=multi_label, epochs=20, learning_rate=0.01, augment=[])[1]
    assert np.argmax(run.test.logits, 2)[:, 0].tolist() == [0, 1] * 4
    assert run.test.drafts == ["dark eye.", "bright eye. recheck."] * 4


def test_with_the_composer_no_decoder_is_trained_and_each_view_is_described(train, tmp_path):
    parts = copy.deepcopy(train.parts)
    for member in parts.train:
        member.report = " ".join(map(" ".join, member.sentences))
    model, run = train(parts, model=tiny_model(composer=True))
    assert model.decoder is None and run.layout.reports and not run.vocabulary and run.seconds > 0
    with np.load(tmp_path / DESCRIPTIONS_FILE) as stored:
        assert stored["case_ids"].tolist() == [member.id for member in parts.train if member.report]
        assert stored["train"].shape == (25, 1, 16) and stored["test"].shape == (8, 1, 16) and stored["test"].any()


def test_each_target_learns_from_the_cases_that_have_it(train):
    parts = copy.deepcopy(train.parts)
    for n, member in enumerate(parts.train):
        member.labels = {"light": [["dim", "lit"][n % 2]]} if n < 20 else member.labels
    second = Target(name="light", classes=["lit", "dim"])
    logits = np.array(train(parts, True, targets=[second], epochs=20, learning_rate=0.01, augment=[])[1].test.logits)[
        :, 0
    ]
    # Were an absent label taken for a negative, the first target's probabilities would stay under one half.
    assert (logits[:, :2] > 1).tolist() == [[True, False], [False, True]] * 4
    assert logits[:, 2:].argmax(1).tolist() == [1, 0] * 4


def test_a_seed_repeats_a_run(train):
    first = train()[0]
    assert same_weights(first, train()[0])
    assert not same_weights(first, train(seed=1)[0])


def test_two_processes_train_as_one_does_run_after_run(train):
    # 31 to a batch leaves the second process nothing in each epoch's last.
    settings = {"model": tiny_model(), "augment": [], "precision": "fp32", "batch_size": 31}
    expected = np.array(train(**settings)[1].test.logits)
    for _ in range(2):
        assert train(processes=2, **settings)[1].test.logits == pytest.approx(expected, abs=5e-3)


def test_micro_batches_add_up_to_the_batch(train):
    settings = {"model": tiny_model(), "augment": [], "precision": "fp32", "batch_size": 12}
    expected = np.array(train(**settings)[1].test.logits)
    assert train(micro_batch=5, **settings)[1].test.logits == pytest.approx(expected, abs=5e-3)


def test_the_average_is_that_of_the_second_half_of_the_epochs(train):
    settings = {"schedule": "plateau", "augment": []}
    third, fourth = (train(epochs=epochs, keep_epoch="last", **settings)[0].network.classifier for epochs in (3, 4))
    average = train(epochs=4, keep_epoch="average", **settings)[0].network.classifier
    torch.testing.assert_close(average.weight, (third.weight + fourth.weight) / 2)


@pytest.mark.parametrize(("frozen", "expected"), [(0, [0.5, 1, 2, 4]), (1, [2, 4])])
def test_lower_blocks_learn_more_slowly(frozen, expected):
    model = FundusModel(tiny_model(pretrained=True, depth=3, frozen_blocks=frozen), schema_of(), 16)
    groups = create_optimizer(model, TrainParams(backbone_rate_scale=4, layer_decay=0.5)).param_groups
    scales = {id(weight): group["scale"] for group in groups for weight in group["params"]}
    named = ((name, weight) for name, weight in model.named_parameters() if weight.requires_grad)
    assert [scales[id(weight)] for name, weight in named if name.endswith(("pos_embed", "qkv.weight"))] == expected


@pytest.mark.parametrize("keep_epoch", ["best", "last"])
def test_test_cases_choose_nothing(train, keep_epoch):
    parts = copy.deepcopy(train.parts)
    parts.validation = parts.validation if keep_epoch == "best" else []
    model, run = train(parts, keep_epoch=keep_epoch)
    with_wrong_labels(parts.test, [["leaked"]] * 12)
    other_model, other = train(parts, keep_epoch=keep_epoch)
    assert same_weights(model, other_model)
    chosen = {"vocabulary", "class_weights", "chosen_epoch", "max_sentences", "test"}
    assert other.model_dump(include=chosen) == run.model_dump(include=chosen)


def test_the_best_epoch_is_the_one_kept(train):
    parts = copy.deepcopy(train.parts)
    with_wrong_labels(parts.validation, [])
    settings = {"parts": parts, "schedule": "plateau", "augment": []}
    model, run = train(epochs=6, **settings)
    assert run.chosen_epoch == 1 + np.argmin([epoch.validation_loss for epoch in run.history]) < 6
    assert same_weights(model, train(epochs=run.chosen_epoch, keep_epoch="last", **settings)[0])


def test_a_stopped_run_resumes_to_the_same_weights(train, tmp_path, capsys):
    class Stopping(Checkpoint):
        def save(self, state):
            super().save(state)
            if len(state.history) == 2:
                raise KeyboardInterrupt

    path, unbroken = tmp_path / "kept", train()[0]
    for fingerprint, damage, message in (
        ("a", 0, "Resuming after epoch 2"),
        ("b", 0, "epoch 1/3"),
        ("a", 99, "set aside"),
    ):
        path.unlink(missing_ok=True)
        with pytest.raises(KeyboardInterrupt):
            train(checkpoint=Stopping(path, "a"))
        path.write_bytes(path.read_bytes()[: -damage or None])
        capsys.readouterr()
        assert same_weights(train(checkpoint=Checkpoint(path, fingerprint))[0], unbroken)
        assert message in capsys.readouterr().err


def test_a_slow_checkpoint_is_not_written_every_epoch(train, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoints, "SLOW_SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "WAIT_IN_SAVES", 10**9)
    first, again = (train(checkpoint=Checkpoint(tmp_path / "kept", ""))[0] for _ in range(2))
    assert "Resuming after epoch 1" in capsys.readouterr().err and same_weights(first, again)


@pytest.mark.parametrize("frozen", [1, 2])
def test_frozen_blocks_run_once_and_stored_tokens_stand_for_the_images(train, tmp_path, capsys, frozen):
    source = stand_in_backbone(tmp_path / "vit.safetensors", img_size=16, **tiny_model().backbone_args)
    params = tiny_model(pretrained=str(tmp_path / "vit.safetensors"), depth=2, frozen_blocks=frozen, fusion_width=8)
    params.probe = params.patch_head = True
    model, run = train(model=params, augment=[], precision="fp32")
    blocks = [*model.encoder.backbone.vit.blocks, *(model.branches[0].backbone or [])[:1]]
    assert [same_weights(*pair) for pair in zip(blocks, source.blocks, strict=False)] == [True, frozen == 2]
    from_pixels = CaseLoader(train.parts.test, run.layout, train.store, train.store.key)
    logits = predict_logits(model, from_pixels, choose_hardware(run.recipe.train), 8)[0]
    assert logits == pytest.approx(np.array(run.test.logits), abs=0.02)
    train(model=params, augment=[], precision="fp32", seed=1)
    assert capsys.readouterr().err.count("Running the frozen backbone on 48") == 1
    # Other weights under the same name.
    stand_in_backbone(tmp_path / "vit.safetensors", img_size=32, **tiny_model().backbone_args)
    train(model=params, augment=[], precision="fp32")
    assert "Running the frozen backbone on 48" in capsys.readouterr().err


def test_with_a_neck_the_fusion_starts_by_changing_nothing(train):
    cases = copy.deepcopy(train.parts.train[:8])
    for member in cases:
        member.views["ffa"] = [view(member.id, "ffa")] * 2
    schema, cpu = schema_of({"cfp": 1, "ffa": 2}), choose_hardware(TrainParams(device="cpu"))
    model = FundusModel(tiny_model(fusion_width=8, view_embedding=False), schema, 16)
    initialize_from_data(
        model.eval(), loader := CaseLoader(cases, schema, train.store, train.store.key), np.ones(2), cpu
    )
    batch = loader.batch(np.arange(8), cpu.device)
    fused = model(batch.views, batch.present)[1]
    model.network.cfft, model.network.mfswfm = torch.nn.ModuleList(), torch.nn.ModuleDict()
    torch.testing.assert_close(model(batch.views, batch.present)[1], fused)


def test_divergence_stops_with_its_cause(train):
    with pytest.raises(InputError, match=r"not finite.*train\.learning_rate"):
        train(learning_rate=1e30)


def test_the_plateau_schedule_is_pytorchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-4)
    scheduler, losses = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer), [3, 2, *[2.5] * 14, 1, *[2] * 14]
    for epoch, loss in enumerate(losses, start=1):
        scheduler.step(loss)
        assert learning_rate(TrainParams(), 0, losses[:epoch]) == pytest.approx(optimizer.param_groups[0]["lr"])
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-6)


def test_a_step_never_reads_a_value_from_the_device(train):
    """PyTorch's meta device has shapes and no values, so whatever would wait for a GPU fails on it."""
    cases = copy.deepcopy(train.parts.train[:8])
    for n, member in enumerate(cases):
        member.views["ffa"] = [view(member.id, "ffa"), view(member.id, "ffa") if n % 2 else None]
    schema, params, cpu = schema_of({"cfp": 1, "ffa": 2}), TrainParams(clip_norm=1, device="cpu"), torch.device("cpu")
    loader, device = CaseLoader(cases, schema, train.store, train.store.key, [*SPECIAL, "eye"], 2), torch.device("meta")
    expected = loader.batch(np.arange(8), cpu).views[0]["pixels"]
    loader.move_to(cpu)
    assert torch.equal(loader.batch(np.arange(8), cpu).views[0]["pixels"], expected)
    loader.move_to(device)
    loss = JointLoss(FundusModel(tiny_model(), schema, 16, 5, 2), schema, params.loss_weights, np.ones(2)).to(device)
    batch = loader.batch(np.arange(8), device)
    batch.views = [{"pixels": augment(views["pixels"], [*params.augment, "colour"])} for views in batch.views]
    loss(batch)[0].backward()
    assert all(weight.grad.is_meta for weight in loss.parameters())


def test_running_out_of_memory_names_the_settings(train):
    with pytest.raises(InputError, match=r"Out of memory.*train\.batch_size"):
        train(model=tiny_model(decoder_width=10**7))
