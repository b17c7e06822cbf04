"""PaddleDetection's import paths, for programs that were written against it."""
