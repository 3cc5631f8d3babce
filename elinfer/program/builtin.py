"""The mark of the divergences and penalties that the package supplies."""


class BuiltIn:
    """Refuses subclasses, whose own formulas the compiled loops and closed forms would ignore."""

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("elinfer.program."):
            ours = [base.__name__ for base in cls.__mro__ if base.__module__.startswith("elinfer.")]
            interface = "Divergence" if "Divergence" in ours else "Penalty"
            raise TypeError(
                f"{ours[0]} cannot be subclassed, because the solvers have its formulas built in; "
                f"derive {cls.__name__} from elinfer.{interface}"
            )
