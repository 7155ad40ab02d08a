"""A row fits nothing, in silence, once its package renames the function. So the rows are looked up in the source."""

import ast
import fnmatch
import functools
import os
import shlex
from pathlib import Path

import pytest
from harness import ROOT, environment


def built_in_rows():
    for file in sorted((ROOT / "proto" / "rules").glob("*.rules")):
        for words in filter(None, (shlex.split(line, comments=True) for line in file.read_text().splitlines())):
            if not words[0].startswith("<"):
                yield file.stem, words[0], words[1].split(",")


@functools.cache
def sources(folder):
    return [f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names if name.endswith(".py")]


def files_of(name, pattern):
    """In the environment's packages, in its standard library, or in our own."""
    (packages,) = environment(name).glob("lib/python3*/site-packages")
    library = (environment(name) / "bin" / "python").resolve().parents[1] / "lib" / packages.parent.name
    files = [file for folder in packages.glob(pattern.split("/")[0]) for file in sources(folder)]
    return [
        *map(Path, fnmatch.filter(files, f"*/{pattern}")),
        *library.glob(pattern),
        *(ROOT / "tools/package").glob(pattern),
    ]


def functions_in(node, prefix=""):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield f"{prefix}.{child.name}"
            yield from functions_in(child, f"{prefix}.{child.name}.<locals>")
        elif isinstance(child, (ast.stmt, ast.ExceptHandler)):
            yield from functions_in(child, f"{prefix}.{child.name}" if isinstance(child, ast.ClassDef) else prefix)


@functools.cache
def functions_of(file):
    return list(functions_in(ast.parse(file.read_bytes())))


def exists(name, pattern, function):
    start = f"def {function.rpartition('.')[2]}(".partition("*")[0].encode()
    files = (file for file in files_of(name, pattern) if start in file.read_bytes())
    return any(fnmatch.filter(functions_of(file), f"*.{function}") for file in files)


def test_each_row_fits_a_function_of_the_packages_at_hand():
    at_hand = "accelerate", "lightning", "safetensors", "torch", "torch_distributed", "transformers"
    rows = [row for row in built_in_rows() if row[0] in at_hand]
    assert {row[0] for row in rows} == set(at_hand)
    assert [row for row in rows if not any(exists("venv-3.12", row[1], function) for function in row[2])] == []


@pytest.mark.long
def test_each_function_of_each_row_exists_in_a_pinned_package():
    # Python 3.13's prompt, and packages that are not pinned.
    unchecked = "_pyrepl/", "gradio/", "submitit/"
    rows = [row for row in built_in_rows() if not row[1].startswith(unchecked)]
    functions = [(pattern, function) for _, pattern, functions in rows for function in functions]
    assert [function for function in functions if not exists("frameworks-3.12", *function)] == []
