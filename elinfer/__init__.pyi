from . import simulation as simulation
from . import tagging as tagging
from .errors import ConvergenceError as ConvergenceError
from .errors import ElinferWarning as ElinferWarning
from .errors import InputError as InputError
from .errors import TooLargeError as TooLargeError
from .program.api import Certificate as Certificate
from .program.api import certify as certify
from .program.api import solve as solve
from .program.divergences import CressieRead as CressieRead
from .program.divergences import Divergence as Divergence
from .program.divergences import Logit as Logit
from .program.divergences import NonNegativeChi2 as NonNegativeChi2
from .program.penalties import Bartolucci as Bartolucci
from .program.penalties import ElasticNet as ElasticNet
from .program.penalties import LahiriMukhopadhyay as LahiriMukhopadhyay
from .program.penalties import Lasso as Lasso
from .program.penalties import LInf as LInf
from .program.penalties import Margin as Margin
from .program.penalties import Penalty as Penalty
from .program.penalties import Ridge as Ridge
from .program.solution import Solution as Solution
from .program.status import Status as Status
from .simulation import Study as Study
from .simulation import simulate as simulate

__version__: str
