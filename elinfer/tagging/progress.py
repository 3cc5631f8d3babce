"""Showing how training goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def pass_counter(description: str, is_shown: bool) -> Iterator[Callable[[], object]]:
    """Yield a function for the solver to call after each pass over the data."""
    if not is_shown:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=description, unit=" passes") as bar:
        yield bar.update
