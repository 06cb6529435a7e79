"""With KILL="STAGE TEXT", that stage gets SIGKILL just before it puts a file with TEXT in its path in place."""

import os
import signal
import sys

STAGE, TEXT = os.environ["KILL"].split()


def kill(event, arguments):
    if event == "os.rename" and TEXT in str(arguments[1]):
        print(f"Killed at {TEXT}", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


if f"meddistill.stages.{STAGE}" in sys.orig_argv:
    sys.addaudithook(kill)
