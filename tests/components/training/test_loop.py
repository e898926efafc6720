import pytest
import torch

from fewpair.components.errors import UserError
from fewpair.components.training.average import MovingAverage
from fewpair.components.training.meter import Diverged
from fewpair.components.training.validation import Validation
from tests.support import same, shard, tiny_model, tiny_training, weights, write_streets

TO_PHOTO = {"model": "pix2pix", "modalities": ["labels", "photo"]}


@pytest.fixture(scope="module")
def many_for_val(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    shard(write_streets(folder / "raw", (2, 40, 0)), folder / "shards")
    return folder / "shards"


def test_training_improves_validation(shards):
    training = tiny_training(shards, "pix2pix", steps=150, validations=15, generator={"width": 8}, lr=5e-3)
    scores = [report.metrics["val/photo_to_labels/pixel_accuracy"] for report in training.run() if report.validated]
    assert scores[-1] > max(0.55, scores[0])


@pytest.mark.parametrize(("target", "metric", "best"), [("labels", "miou", 2), ("depth", "rel", 1)])
def test_the_best_weights_are_kept(shards, target, metric, best):
    training = tiny_training(shards, "pix2pix", modalities=["photo", target], validations=4)
    scripted, seen = iter([0.1, 0.9, 0.5, 0.3]), []

    def scores(translator):
        seen.append(weights(translator.networks))
        return {f"photo_to_{target}/{metric}": next(scripted)}

    training.validation.scores = scores
    list(training.run())
    assert training.summary()["best_step"] == best
    assert [same(weights(training.best.networks), then) for then in seen] == [step == best for step in (1, 2, 3, 4)]


def test_without_validation_pairs_the_final_weights_are_kept(tmp_path):
    shard(write_streets(tmp_path / "raw", (4, 0, 0)), tmp_path / "shards")
    training = tiny_training(tmp_path / "shards", ema=0)
    list(training.run())
    assert training.validation.metric is None
    assert same(weights(training.best.networks["photo_to_labels"]), weights(training.model.to_y))


def test_the_average_moves_by_its_decay(shards):
    model = tiny_model(shards, ema=0.9)
    average, before = MovingAverage(model), weights(model.to_y)
    with torch.no_grad():
        for parameter in model.to_y.parameters():
            parameter += 1
    average.update(1000)
    torch.testing.assert_close(
        weights(average.translator.networks["photo_to_labels"]), {k: v + 0.1 for k, v in before.items()}
    )


def test_a_term_that_is_not_finite_stops_the_run_by_name(shards):
    training = tiny_training(shards, "pix2pix")
    training.model.critic.layers[0].bias.data.fill_(float("nan"))
    with pytest.raises(Diverged, match=r"step 1: critic, adversarial stopped"):
        list(training.run())


def test_an_unknown_metric_is_refused(shards):
    with pytest.raises(UserError, match="did you mean 'photo_to_labels/miou'"):
        tiny_training(shards, select="photo_to_label/miou")


def test_bf16_stays_close_to_float32(shards):
    plain, quick = (next(tiny_training(shards, precision=p).run()).metrics for p in ("float32", "bf16"))
    assert quick == pytest.approx(plain, rel=0.05)
    assert quick != plain


def test_a_checkpoint_comes_due_between_log_steps_too(shards):
    training = tiny_training(shards, "pix2pix", steps=5000)
    report = next(training.run(interrupted=lambda: training.progress.step == 3))
    assert (report.step, report.checkpoint_due, report.metrics, training.progress.history) == (3, True, {}, [])


@pytest.mark.parametrize(
    ("settings", "scenes"),
    [
        ({}, 32),
        (TO_PHOTO, 8),
        ({"select": "last"}, 0),
        ({"steps": 10_000}, 40),
        ({"val_scenes": 5}, 5),
        ({"steps": 288}, 36),
    ],
)
def test_a_short_run_validates_on_fewer_scenes(many_for_val, settings, scenes):
    assert Validation(tiny_model(many_for_val, **settings), many_for_val).pairs == scenes
