"""The errors and the warning that elinfer raises."""


class InputError(ValueError):
    """The data or an argument cannot be used. The message names the cause.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.mean([1.0])
    Traceback (most recent call last):
    elinfer.errors.InputError: x has 1 row; at least 2 are needed
    """


class TooLargeError(InputError):
    """The request is past a size limit, or would not fit in memory."""


class ConvergenceError(RuntimeError, ValueError):
    """No solver could certify an answer for these data, so none is given."""


class ElinferWarning(UserWarning):
    """The result stands, but the data suggest reading it with care."""
