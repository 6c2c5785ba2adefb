import sys

from deployval.cli import run_process

if __name__ == "__main__":
    sys.exit(run_process())
