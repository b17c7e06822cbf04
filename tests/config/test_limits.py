"""Values that are too large, or of the wrong kind, are refused before they are used."""

import pytest

import ppdet_lite
from ppdet_lite.config import load_config
from ppdet_lite.errors import ConfigError, UserError


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("max_hours=1" + "0" * 400, "a smaller number"),
        (f"log_iter={2**63}", "a smaller number"),
        ("epoch=2000000000", "at most 1000000"),
        ("worker_num=1000000", "at most 1024"),
        ("compute_threads=1000000", "at most 1024"),
        ("freeze=['a{99999999999999999999}']", "a regular expression"),
        ("freeze=['" + "(" * 3000 + "']", "a regular expression"),
        ("a." * 3000 + "b=1", "key=value"),
        ("TrainDataset={name: Toy}", "Toy is not a data set"),
    ],
    ids=lambda text: text[:20],
)
def test_an_override(project, option, message):
    with pytest.raises(ConfigError, match=message):
        project.train(option)


@pytest.mark.parametrize(
    "name", ["~nobody_has_this_name/a.yml", "x" * 5000 + "/a", "a\0b/c"], ids=len
)
def test_the_name_of_a_config(name):
    with pytest.raises(ConfigError, match="does not exist"):
        load_config(name)


def test_a_name_that_begins_with_a_tilde_is_no_users_home():
    with pytest.raises(UserError, match="~copy"):
        ppdet_lite.load("~copy.pdparams")
