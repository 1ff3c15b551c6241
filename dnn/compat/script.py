"""Running a script as `python script.py` would, but for what its imports mean."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from dnn.compat import aliases


def run(script: str, arguments: Sequence[str]) -> int:
    """Run `script` as the main module of this process, and return the exit status."""
    aliases.install()
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    sys.path.insert(1, str(Path(__file__).with_name("path")))
    sys.argv = [script, *arguments]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != script:
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0
