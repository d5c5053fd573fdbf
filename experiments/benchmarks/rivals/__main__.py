"""Calls `module.function` of this package with arguments in JSON, and prints its result as JSON."""

import json
import sys
from importlib import import_module

module, function = sys.argv[1].split(".")
arguments = json.loads(sys.argv[2])
result = getattr(import_module(f"{__package__}.{module}"), function)(*arguments)
print(json.dumps(result))
