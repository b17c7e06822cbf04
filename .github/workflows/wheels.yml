# Builds the wheels that pyproject.toml lists, and the source archive. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      # From the archive, which proves that it is complete.
      - run: pipx run cibuildwheel==4.3.5 --output-dir dist dist/*.tar.gz
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist/
          if-no-files-found: error
