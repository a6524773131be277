"""MXNet, which needs an old NumPy and so takes its rounds in an interpreter of its own."""

import contextlib
import functools
import os
import subprocess
from pathlib import Path

from weftline.tools.bench.children import PROGRAMS, last_line
from weftline.tools.bench.harness import Entry, Missing, check

_SETUPS = {"default": {}, "OMP_NUM_THREADS=2": {"OMP_NUM_THREADS": "2"}}
_NOT_INHERITED = ("OMP_NUM_THREADS", "PYTHONPATH", "PYTHONHOME")
_REPLY = "reply "


class _Interpreter:
    def __init__(self, python: str, settings: dict[str, str], log: Path) -> None:
        inherited = {name: x for name, x in os.environ.items() if name not in _NOT_INHERITED}
        self._log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [os.path.expanduser(python), PROGRAMS / "mxnet_rounds.py"],
                env=inherited | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def reply(self) -> str:
        for line in self.process.stdout or ():
            if line.startswith(_REPLY):
                return str(line.removeprefix(_REPLY).strip())
        raise ChildProcessError(last_line(self._log.read_text(errors="replace")))

    def take_round(self, work: str, subject: int | Path, operators: int) -> float:
        print(work, operators, subject, file=self.process.stdin, flush=True)
        seconds, count = self.reply().split()
        check("operators run", int(count), operators)
        return float(seconds) / operators

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


class MXNet:
    def __init__(
        self,
        python: str | None,
        folder: Path,
        cleanup: contextlib.ExitStack,
        versions: dict[str, str],
    ) -> None:
        self._interpreters: dict[str, _Interpreter] = {}
        self._missing: Missing | None = None
        if python is None:
            self._missing = Missing("name an interpreter that has it with --mxnet-python")
            return
        try:
            for number, (name, settings) in enumerate(_SETUPS.items()):
                self._interpreters[name] = _Interpreter(python, settings, folder / f"{number}.log")
                cleanup.callback(self._interpreters[name].close)
            for interpreter in self._interpreters.values():
                versions["mxnet"] = interpreter.reply()
        except OSError as error:
            self._missing = Missing(f"{python} could not load it ({error})")

    @property
    def processes(self) -> list[int]:
        return [each.process.pid for each in self._interpreters.values()]

    def chains(self, chains: int, operators: int) -> Entry:
        return self._entry("chains", chains, operators - operators % chains)

    def round_trips(self, operators: int) -> Entry:
        return self._entry("round-trips", 1, operators)

    def sums(self, operators: int) -> Entry:
        return self._entry("sums", 1, operators)

    def broadcasts(self, size: int, operators: int) -> Entry:
        return self._entry("broadcasts", size, operators)

    def bound_broadcasts(self, size: int, operators: int) -> Entry:
        return self._entry("bound", size, operators)

    def training(self, problem: Path, steps: int, *, waits: bool) -> Entry:
        return self._entry("waited-training" if waits else "training", problem, steps)

    def _entry(self, work: str, subject: int | Path, operators: int) -> Entry:
        return self._missing or {
            name: functools.partial(interpreter.take_round, work, subject, operators)
            for name, interpreter in self._interpreters.items()
        }
