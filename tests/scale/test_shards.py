import itertools
import shutil

import msgspec
import pytest

from deployval import DeployvalError, Model, Run, merge
from deployval.pipeline import loading
from deployval.pipeline.plan import Plan
from tests.support.demo import MODEL, accuracy, run_cli
from tests.support.graphs import edited, multiply_output


def shard(data, part, folder, model=MODEL, **options):
    Model(model).val(data, shard=part, save_dir=folder, verbose=False, **options)
    return folder


@pytest.fixture(scope="module")
def thirds(shapes, tmp_path_factory):
    return [shard(shapes, f"{n}/3", tmp_path_factory.mktemp("third")) for n in (1, 2, 3)]


def test_shards_merged_in_any_order_score_exactly_like_one_run(shapes, thirds):
    whole = Model(MODEL).val(shapes, save_dir="whole")

    for number, order in enumerate(itertools.permutations(thirds)):
        merged = merge(*order, save_dir=f"merged{number}", verbose=False)
        assert accuracy(merged) == accuracy(whole)
        assert merged["speed/images_seen"] == 60
    assert Run.open("merged0").record.fingerprints == Run.open("whole").record.fingerprints


def test_a_missing_or_repeated_shard_is_refused(thirds, capsys):
    missing, repeated = (
        run_cli(capsys, "merge", *runs) for runs in (thirds[:2], thirds + thirds[:1])
    )

    assert (missing.status, repeated.status) == (2, 2)
    assert "missing: 3/3" in missing.err
    assert "1/3 is given 2 times" in repeated.err


def test_a_foreign_shard_is_refused_with_the_cause(shapes, thirds, tmp_path):
    other_model = edited(tmp_path / "other.onnx", multiply_output(1))
    relabeled = shutil.copytree(shapes.parent, tmp_path / "relabeled") / shapes.name
    min((relabeled.parent / "labels/val").iterdir()).write_text("0 0.5 0.5 0.1 0.1\n")
    foreign = {
        "weights": shard(shapes, "3/3", "a", other_model),
        "conf: 0.001 and 0.1": shard(shapes, "3/3", "b", conf=0.1),
        "labels": shard(relabeled, "3/3", "c"),
        "splits into 3, 4": shard(shapes, "3/4", "d"),
    }

    for cause, folder in foreign.items():
        with pytest.raises(DeployvalError, match=cause):
            merge(*thirds[:2], folder)


def test_shards_need_the_same_provider_options_but_each_may_have_its_own_cache(shapes):
    def options(flush_denormals, cache):
        return {"session.set_denormal_as_zero": flush_denormals, "session.my_cache_path": cache}

    first = shard(shapes, "1/2", "first", provider_options=options(0, "/here"))
    alike = shard(shapes, "2/2", "alike", provider_options=options("0", "/there"))
    unlike = shard(shapes, "2/2", "unlike", provider_options=options("1", "/here"))

    assert merge(first, alike, save_dir="both", verbose=False)["speed/images_seen"] == 60
    with pytest.raises(DeployvalError, match="set_denormal_as_zero: 0 and 1"):
        merge(first, unlike)


def test_timings_of_unlike_hosts_are_kept_apart(shapes, thirds, monkeypatch):
    other = msgspec.structs.replace(loading.this_host(), cpu="Another CPU")
    monkeypatch.setattr(loading, "this_host", lambda: other)

    merged = merge(*thirds[:2], shard(shapes, "3/3", "far"), save_dir="all")

    timings = Run.open("all").record.timings
    assert [(t.setup.host == other, t.images) for t in timings] == [(False, 40), (True, 20)]
    assert (merged["speed/total_ms"], merged["speed/images_seen"]) == (-1, 60)


def test_a_loss_from_only_some_of_the_shards_is_refused(shapes, thirds):
    with_loss = shard(shapes, "3/3", "loss", val_loss=True, loss_fn=lambda *_: 1)

    with pytest.raises(DeployvalError, match="val_loss: False and True"):
        merge(*thirds[:2], with_loss)


def test_a_shard_whose_images_are_all_left_out_still_merges(shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "shapes") / shapes.name
    for image in sorted((data.parent / "images/val").iterdir())[::2]:
        image.write_bytes(b"not a picture")
    whole = Model(MODEL).val(data, skip_bad=True, verbose=False)
    for number in (1, 2):
        Model(MODEL).val(
            data, shard=(number, 2), save_dir=f"{number}", skip_bad=True, save_json=True
        )

    merged = merge("1", "2", save_dir="merged")

    assert accuracy(merged) == accuracy(whole) and merged["speed/images_seen"] == 30
    assert len(Run.open("merged").record.skipped) == 30


def test_a_shard_with_no_image_of_the_chosen_classes_still_merges(shapes, monkeypatch):
    # As for a classifier, where `classes` leaves out whole images.
    with monkeypatch.context() as patch:
        patch.setattr(Plan, "scored_truth", lambda plan, truth: None)
        empty = shard(shapes, "1/2", "empty")
    other = shard(shapes, "2/2", "other")

    assert accuracy(merge(empty, other, verbose=False)) == accuracy(Run.open(other).metrics)
