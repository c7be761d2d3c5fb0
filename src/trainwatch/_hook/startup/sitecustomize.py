"""Python imports this at start-up, because `trainwatch-run` puts its folder on PYTHONPATH."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    # Loaded by path, since the training environment need not have trainwatch installed.
    _package = os.path.join(os.path.dirname(_HERE), "__init__.py")
    _run(importlib.util.spec_from_file_location("_trainwatch_hook", _package))
    importlib.import_module("_trainwatch_hook.attach").install()
except Exception as error:
    sys.stderr.write(f"trainwatch-run: cannot attach: {error!r}\n")
# The environment's own sitecustomize, which this file hides.
_run(importlib.machinery.PathFinder.find_spec("sitecustomize"))
