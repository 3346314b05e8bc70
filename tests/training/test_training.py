import copy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from mrdf.config.params import Recipe, ReportParams, TrainParams
from mrdf.core.errors import InputError
from mrdf.data.array_store import ArrayStore
from mrdf.data.schema import Schema
from mrdf.data.splits import Parts
from mrdf.data.text.vocabulary import SPECIAL
from mrdf.models.paper.network import MRDF
from mrdf.training import checkpoints
from mrdf.training.augment import _resampled, augmented, with_modalities_dropped
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.hardware import choose_hardware
from mrdf.training.initialization import start_from_the_data
from mrdf.training.loader import Feed
from mrdf.training.losses import JointLoss
from mrdf.training.optimizer import learning_rate
from mrdf.training.predicting import encode
from mrdf.training.run import train_run
from tests.helpers import case, dataset_of, tiny_model

REPORTS = [[["dark", "eye", "."]], [["bright", "eye", "."], ["recheck", "."]]]


@pytest.fixture
def train(tmp_path):
    """Trains on dark against bright images. Every fifth case has no report."""
    cases = [case(n, labels=[n % 2], sentences=REPORTS[n % 2] if n % 5 else []) for n in range(48)]
    store, rng = ArrayStore(tmp_path / "images", (16, 16, 3), np.uint8), np.random.default_rng(0)
    pixels = {own.id: rng.integers(0, 100, (16, 16, 3)) + 150 * own.labels[0] for own in cases}
    store.fill(pixels, lambda keys: ((key, pixels[key], {}) for key in keys))

    def train(parts=None, multi_label=False, checkpoint=None, model=None, **changes):
        settings = {"epochs": 3, "batch_size": 8, "learning_rate": 0.005, "schedule": "cosine", "device": "cpu"}
        recipe = Recipe(
            model=model or tiny_model(dropout=0.1), train=TrainParams(**settings | changes), reports=ReportParams()
        )
        checkpoint = checkpoint or Checkpoint(tmp_path / "checkpoint", str(rng.random()))
        return train_run("test", recipe, dataset_of(cases, 2, multi_label), parts or train.parts, store, checkpoint)

    train.parts, train.store = Parts(cases[:32], cases[32:40], cases[40:]), store
    return train


def same_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))


@pytest.mark.parametrize("multi_label", [False, True])
def test_learns_labels_and_reports(train, multi_label):
    run = train(multi_label=multi_label, epochs=20, learning_rate=0.01, augment=[])[1]
    assert run.scored.predicted == [[True, False], [False, True]] * 4
    assert run.scored.drafts == ["dark eye.", "bright eye. recheck."] * 4


def test_a_seed_repeats_a_run(train):
    first = train()[0]
    assert same_weights(first, train()[0])
    assert not same_weights(first, train(seed=1)[0])


def test_two_processes_train_as_one_does_run_after_run(train):
    # 31 to a batch leaves the second process nothing in each epoch's last.
    settings = {"model": tiny_model(), "augment": [], "precision": "fp32", "batch_size": 31}
    expected = np.array(train(**settings)[1].scored.probabilities)
    for _ in range(2):
        assert train(processes=2, **settings)[1].scored.probabilities == pytest.approx(expected, abs=1e-3)


def test_scored_cases_choose_nothing(train):
    model, run = train(multi_label=True, tune_thresholds=True)
    parts = copy.deepcopy(train.parts)
    for own in parts.scored:
        own.labels, own.sentences = [1 - own.labels[0]], [["leaked"]] * 12
    other_model, other = train(parts, multi_label=True, tune_thresholds=True)
    assert same_weights(model, other_model)
    chosen = {"vocabulary", "decision", "chosen_epoch", "max_sentences", "scored"}
    assert other.model_dump(include=chosen) == run.model_dump(include=chosen)


def test_the_best_epoch_is_the_one_kept(train):
    parts = copy.deepcopy(train.parts)
    for own in parts.validation:
        own.labels, own.sentences = [1 - own.labels[0]], []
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
    source = timm.create_model("vit_tiny_patch16_224", img_size=16, **tiny_model().backbone_args)
    save_file(source.state_dict(), tmp_path / "vit.safetensors")
    params = tiny_model(pretrained=str(tmp_path / "vit.safetensors"), depth=2, frozen_blocks=frozen, fusion_width=8)
    params.probe = True
    model, run = train(model=params, augment=[])
    blocks = zip(model.streams[0].backbone.vit.blocks, source.blocks, strict=False)
    assert [same_weights(*pair) for pair in blocks] == [True, frozen == 2]
    logits = encode(model, Feed(train.parts.scored, run.layout, train.store), choose_hardware(run.recipe.train), 8)[0]
    assert run.decision.probabilities(logits) == pytest.approx(np.array(run.scored.probabilities), abs=0.01)
    train(model=params, augment=[], seed=1)
    assert capsys.readouterr().err.count("Running the frozen backbone on 48") == 1


def test_with_a_neck_the_fusion_starts_by_changing_nothing(train):
    cases = copy.deepcopy(train.parts.fit[:8])
    for own in cases:
        own.images["ffa"] = [own.id, own.id]
    schema, cpu = Schema(views={"cfp": 1, "ffa": 2}, classes=["a", "b"]), choose_hardware(TrainParams(device="cpu"))
    model, feed = MRDF(tiny_model(fusion_width=8, view_embedding=False), schema, 16), Feed(cases, schema, train.store)
    start_from_the_data(model.eval(), feed, np.ones(2), cpu)
    batch = feed.batch(np.arange(8), cpu.device)
    fused = model(batch.views, batch.present)[1]
    model.cfft, model.streams[1].mfswfm = torch.nn.ModuleList(), None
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


def test_flips_are_exact_and_each_happens_half_the_time():
    torch.manual_seed(0)
    image = torch.randint(0, 256, (8, 8, 3), dtype=torch.uint8)
    views = augmented(image.expand(200, 2, 8, 8, 3), ["flip"]).flatten(0, 1)
    counts = [sum(torch.equal(view, image.flip(axes)) for view in views) for axes in ([], [0], [1], [0, 1])]
    assert sum(counts) == 400 and min(counts) > 70


def test_turned_views_are_those_of_pytorchs_own_resampling():
    torch.manual_seed(0)
    images, transforms = torch.randint(0, 256, (3, 8, 8, 3), dtype=torch.uint8), torch.randn(3, 2, 3) / 2
    grid = torch.nn.functional.affine_grid(transforms, (3, 3, 8, 8), align_corners=False)
    expected = torch.nn.functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    assert (_resampled(images, transforms) - expected.permute(0, 2, 3, 1)).abs().max() < 0.51


def test_modality_dropout_never_takes_a_cases_only_modality():
    torch.manual_seed(0)
    present = [torch.ones(2000, 1, dtype=torch.bool), (torch.arange(2000) < 1000)[:, None].repeat(1, 2)]
    cfp, ffa = (mask.any(1) for mask in with_modalities_dropped(present, 0.4))
    assert (cfp | ffa).all() and cfp[1000:].all()
    assert [(~own[:1000]).float().mean().item() for own in (cfp, ffa)] == pytest.approx([0.2, 0.2], abs=0.04)


def test_a_step_never_reads_a_value_from_the_device(train):
    """PyTorch's meta device has shapes and no values, so whatever would wait for a GPU fails on it."""
    cases = copy.deepcopy(train.parts.fit[:8])
    for n, own in enumerate(cases):
        own.images["ffa"] = [own.id, own.id if n % 2 else None]
    schema, params = Schema(views={"cfp": 1, "ffa": 2}, classes=["a", "b"]), TrainParams(clip_norm=1, device="cpu")
    feed, device = Feed(cases, schema, train.store, [*SPECIAL, "eye"], 2), torch.device("meta")
    expected = feed.batch(np.arange(8), torch.device("cpu"))
    feed.move_to(torch.device("cpu"))
    assert torch.equal(feed.batch(np.arange(8), torch.device("cpu")).views[0], expected.views[0])
    feed.resident = None
    feed.move_to(device)
    loss = JointLoss(MRDF(tiny_model(), schema, 16, 5, 2), params.loss_weights, np.ones(2), False).to(device)
    batch = feed.batch(np.arange(8), device)
    batch.views = [augmented(views, params.augment) for views in batch.views]
    loss(batch)[0].backward()
    assert all(weight.grad.is_meta for weight in loss.parameters())


def test_running_out_of_memory_names_the_settings(train):
    with pytest.raises(InputError, match=r"Out of memory.*train\.batch_size"):
        train(model=tiny_model(decoder_width=10**7))
