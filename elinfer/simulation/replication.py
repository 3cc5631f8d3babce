"""The work of one worker: draw a replication's data, and apply each procedure to them."""

import copy
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from elinfer.simulation.outcomes import Outcome, SetupError, read_outcomes

_DATA_STREAM, _PROCEDURE_STREAM = 0, 1


@dataclass(frozen=True)
class Procedure:
    """A named callable, and the way in which it takes its arguments."""

    name: str
    function: Callable[..., Any]
    takes_several: bool
    takes_rng: bool

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> "Procedure":
        if not callable(function):
            raise TypeError(f"procedure {name!r} must be callable, not {type(function).__name__}")
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # Some compiled functions have no signature.
            parameters = []
        required = [each for each in parameters if each.default is each.empty]
        for_data = [
            each for each in required if each.kind < each.KEYWORD_ONLY and each.name != "rng"
        ]
        several = len(for_data) > 1 or any(each.kind == each.VAR_POSITIONAL for each in for_data)
        return cls(name, function, several, any(each.name == "rng" for each in required))


class Record(NamedTuple):
    """What one procedure gave in one replication, and its first warning."""

    procedure: str
    outcomes: dict[str, Outcome]
    warning: str | None


@dataclass(frozen=True)
class Scenario:
    """One generator with all that is needed to replay any of its replications."""

    generate: Callable[[Generator], Any]
    procedures: tuple[Procedure, ...]
    truth: Any
    entropy: tuple[int, ...]
    raises: bool

    def data(self, replication: int) -> Any:
        return self.generate(self._stream(replication, _DATA_STREAM))

    def run(self, replications: range) -> list[Record]:
        records = []
        with _worker_settings() as caught:
            for replication in replications:
                for name, outcomes in self._replicate(replication):
                    warning = str(caught[0].message) if caught else None
                    records.append(Record(name, outcomes, warning))
                    caught.clear()
        return records

    def _stream(self, replication: int, purpose: int) -> Generator:
        # Keyed by the replication alone, so that neither workers nor batches can change it.
        key = (replication, purpose)
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=key))

    def _replicate(self, replication: int) -> Iterator[tuple[str, dict[str, Outcome]]]:
        try:
            data = self.data(replication)
        except Exception as error:
            failed = self._failed(error, "the generator", replication)
            failed = failed._replace(error=f"in the generator, {failed.error}")
            yield from ((procedure.name, {"": failed}) for procedure in self.procedures)
            return
        for procedure in self.procedures:
            # A procedure that sorts or centres in place must not change what the next one sees.
            own = data if procedure is self.procedures[-1] else copy.deepcopy(data)
            yield procedure.name, self._apply(procedure, own, replication)

    def _apply(self, procedure: Procedure, data: Any, replication: int) -> dict[str, Outcome]:
        arguments = data if procedure.takes_several and isinstance(data, tuple) else (data,)
        extra = {"rng": self._stream(replication, _PROCEDURE_STREAM)} if procedure.takes_rng else {}
        try:
            return read_outcomes(procedure.function(*arguments, **extra), self.truth)
        except SetupError as error:
            raise SetupError(f"procedure {procedure.name!r}: {error}") from None
        except Exception as error:
            return {"": self._failed(error, f"procedure {procedure.name!r}", replication)}

    def _failed(self, error: Exception, source: str, replication: int) -> Outcome:
        if self.raises:
            error.add_note(f"Raised by {source} in replication {replication}.")
            raise error
        return Outcome(error=f"{type(error).__name__}: {error}")


@contextmanager
def _worker_settings() -> Iterator[list[warnings.WarningMessage]]:
    """Collect warnings, and use one BLAS thread so that sums round alike in every worker."""
    if threading.current_thread() is not threading.main_thread():
        yield []  # Both settings belong to the process, and threads would race to restore them.
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, user_api="blas"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
