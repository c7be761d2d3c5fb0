import pytest

from trainwatch._analysis import compare
from trainwatch._analysis.settings import matches
from trainwatch._model.roles import roles_of

from support.runs import made_up


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (
            ["llama-3-8b_lr1e-4_bs32_seed1_final", "llama-3-8b_lr3e-4_bs32_seed2_final"],
            ["lr1e-4_seed1", "lr3e-4_seed2"],
        ),
        (["sweep/2026-01-01/big-model/a", "sweep/2026-01-01/big-model/b/c"], ["a", "b/c"]),
        (["lora-r8", "lora-r16"], ["lora-r8", "lora-r16"]),
    ],
)
def test_long_names_are_shortened_to_what_differs(names, short):
    assert compare.short_names(names, 18) == short


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("LORA", True),
        ("run", True),
        ("failed", False),
        ("learning_rate=1e-4", True),
        ("rate=0.01", False),
        ("lora cosine", True),
        ("learning_rate>1e-5", True),
        ("learning_rate > 1e-4", False),
        ("lr<=0.0001 scheduler!=linear", True),
        ("scheduler!=cosine", False),
        ("epochs>0", False),
    ],
)
def test_runs_are_filtered_by_name_status_or_setting(query, found):
    run = made_up({}, name="lora-r8", config={"learning_rate": 0.0001, "scheduler": "cosine"})
    assert matches(run, query) is found


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        ("loss_cls total_loss lr", ("total_loss", None, "lr")),
        (
            "train_loss_epoch train_loss_step val_loss lr-Adam",
            ("train_loss_step", "val_loss", "lr-Adam"),
        ),
        ("loss_scale Loss/train Loss/test", ("Loss/train", "Loss/test", None)),
        (
            "loss/average loss/current loss/validation/step_average lr/unet",
            ("loss/current", "loss/validation/step_average", "lr/unet"),
        ),
    ],
)
def test_the_common_names_are_known(names, roles):
    assert roles_of(dict.fromkeys(names.split(), (0,)))[:3] == roles
