"""Runs a command on the rig: python -m tests.support.rig [--model sm_90] gpuml check"""

import argparse
import os
import sys

from tests.support import rig

parser = argparse.ArgumentParser(prog="python -m tests.support.rig")
parser.add_argument("--model", choices=rig.MODELS, default="sm_75")
parser.add_argument("--cards", type=int, default=1)
parser.add_argument("--missing", action="append", choices=["cublas", "cusolver"], default=[])
parser.add_argument("command", nargs=argparse.REMAINDER)
settings = vars(parser.parse_args())
if not (command := settings.pop("command")):
    parser.error("a command is needed")
if problem := rig.missing_tool():
    sys.exit(problem)
os.execvpe(command[0], command, rig.environment(**settings))
