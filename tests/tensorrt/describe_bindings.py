"""Run by test_real_names.py, beside placeholder libraries: print the bindings' names as JSON.

Nothing here may create a Runtime or a Builder, which need the real libraries.
"""

import json
import os
import re
import sys

from deployval_engines.tensorrt_engine.buffers import new_output_allocator
from deployval_engines.tensorrt_engine.library import Library


def signatures(owner, name):
    """Each overload's parameter names and its return type."""
    text = getattr(getattr(owner, name, None), "__doc__", None) or ""
    found = re.findall(rf"^(?:\d+\. )?{name}\((.*)\) -> (\S+)", text, re.MULTILINE)
    return [
        ([p for p in re.findall(r"(?:^|, )(\w+): ", parameters) if p != "self"], returned)
        for parameters, returned in found
    ]


def members(owner):
    return {name: signatures(owner, name) for name in dir(owner)}


sys.setdlopenflags(os.RTLD_LAZY)
trt = __import__("tensorrt_bindings")
classes = {name: value for name, value in vars(trt).items() if isinstance(value, type)}
classes["Severity"] = trt.ILogger.Severity

library = Library(trt)
library.logger.log(trt.ILogger.Severity.ERROR, "an error")
allocator = new_output_allocator(library, None)
allocator.notify_shape("found", trt.Dims((2, 0)))

report = {
    "version": trt.__version__,
    "names": {"trt": members(trt), **{name: members(value) for name, value in classes.items()}},
    "creation_flags": {n: int(v) for n, v in trt.NetworkDefinitionCreationFlag.__members__.items()},
    "logged": library.take_log(),
    "notified": allocator.shape,
}
print(json.dumps(report))
