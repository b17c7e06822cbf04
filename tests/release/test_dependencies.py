import pytest
from packaging.requirements import Requirement

from tests.engine.project import ROOT


@pytest.mark.needs("python3.11")
def test_every_dependency_states_its_lowest_version():
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = [Requirement(line) for group in groups for line in group]
    bounded = {one.name for one in requirements if any(s.operator == ">=" for s in one.specifier)}
    assert {one.name for one in requirements} - bounded == {"ppdet-lite"}
