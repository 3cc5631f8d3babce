"""Progress bars, which appear only in a terminal or notebook, and only on long runs."""

from typing import Any

_DELAY_IN_SECONDS = 2


def progress_bar(total: int | None, description: str, unit: str) -> Any:
    from tqdm.auto import tqdm

    return tqdm(
        total=total, desc=description, unit=f" {unit}", delay=_DELAY_IN_SECONDS, leave=False,
        disable=None,
    )  # fmt: skip
