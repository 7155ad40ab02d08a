"""usage: cpython_outcomes.py MODULE FILE
Runs one module of CPython's own test suite, and writes what became of each test to a JSON file."""

import importlib
import json
import sys
import unittest

from test import support


class Outcomes(unittest.TextTestResult):
    started = []

    def startTest(self, test):
        self.started.append(test.id())
        super().startTest(test)

    def by_test(self):
        outcomes = dict.fromkeys(self.started, "passed")
        for outcome, tests in (("skipped", self.skipped), ("failed", self.failures + self.errors)):
            outcomes.update({getattr(test, "test_case", test).id(): outcome for test, _ in tests})
        return outcomes


if __name__ == "__main__":
    support.use_resources = []  # no network, and nothing that takes long or needs much memory
    support.verbose = 0
    module, path = sys.argv.pop(1), sys.argv.pop(1)
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.{module}"))
    result = unittest.TextTestRunner(resultclass=Outcomes).run(suite)
    with open(path, "w") as file:
        json.dump(result.by_test(), file)
