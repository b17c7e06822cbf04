"""What pyproject.toml cannot say: configs/ ships inside the package."""

from setuptools import find_namespace_packages, find_packages, setup

CONFIGS = ["ppdet_lite.configs"] + [
    f"ppdet_lite.configs.{folder}" for folder in find_namespace_packages("configs")
]

setup(
    packages=find_packages(include=["ppdet_lite*"]) + CONFIGS,
    package_dir={"ppdet_lite.configs": "configs"},
    package_data={"": ["*.yml", "*.html", "py.typed"]},
)
