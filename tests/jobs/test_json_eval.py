"""`eval --json_eval`"""

from functools import wraps

from ppdet_lite.datasets import COCODataSet
from tests.jobs.commands import command, run


def test_the_data_set_is_built_once(project, monkeypatch):
    (project.root / "bbox.json").write_text(
        '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.5}]'
    )
    built, initialize = [], COCODataSet.__init__

    @wraps(initialize)
    def record(self, *args, **kwargs):
        built.append(kwargs.get("anno_path"))
        initialize(self, *args, **kwargs)

    monkeypatch.setattr(COCODataSet, "__init__", record)
    assert run(project, "eval", "--json_eval") == 0
    assert built.count("val.json") == 1


def test_with_data_it_needs_no_config(project, capsys):
    (project.root / "bbox.json").write_text(
        '[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 0.5}]'
    )
    assert command("eval", "--json_eval", "--data", project.data, "-o", "eval_report=false") == 0
    assert "Average Precision" in capsys.readouterr().out
