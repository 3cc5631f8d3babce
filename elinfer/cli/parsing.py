"""The commands' parser. It loses no word: no repeated option, and no file's name after a list."""

import argparse
import os
import re
from typing import Any, NoReturn

from elinfer.errors import InputError

_LISTS = ("+", "*")


class _Store(argparse.Action):
    """A list that is given again grows, and a second column is refused: both may be meant."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        earlier = getattr(namespace, self.dest, self.default)
        if option and earlier is not self.default:
            if self.nargs in _LISTS:
                values = [*earlier, *values]
            elif earlier != values and self.metavar == "COLUMN":
                parser.error(f"{option} is given twice, and takes one column")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Store)
        # Before Python 3.14, argparse takes -1e-3 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        try:
            return super().parse_known_args(args, namespace)
        except InputError:
            if (words := self._file_first(list(args or ()))) is None:
                raise
        return super().parse_known_args(words, namespace)

    def _file_first(self, words: list[str]) -> list[str] | None:
        """Move a file's name that follows a list's values, and the words after it, to the front."""
        takes_file = any(each.dest == "file" for each in self._actions)
        if not (takes_file and words and words[0].startswith("-")):
            return None
        options = self._option_string_actions
        starts = [k for k, word in enumerate(words) if word in options or word.startswith("--")]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
            if words[start] in options and options[words[start]].nargs in _LISTS:
                for k in filter(lambda k: _is_file(words[k]), range(start + 1, end)):
                    return [*words[k:end], *words[:k], *words[end:]]
        return None


def _is_file(word: str) -> bool:
    return word == "-" or word.startswith("statsmodels:") or os.path.isfile(word)
