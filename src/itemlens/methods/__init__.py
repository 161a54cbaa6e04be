"""The DIF methods. Each is a frozen dataclass of its options, which `analyze` takes in place of a name."""

from itemlens.errors import InputError, quoted, suggestion
from itemlens.methods.bank.rdif import Rdif
from itemlens.methods.base import Method
from itemlens.methods.forest.calibrated import Forest
from itemlens.methods.forest.published import PublishedForest
from itemlens.methods.irt.alignment import Alignment
from itemlens.methods.irt.parameter_tests import LikelihoodRatio, Raju, Wald
from itemlens.methods.irt.rmsd import Rmsd
from itemlens.methods.joint.mnlfa import Mnlfa
from itemlens.methods.joint.tree import Tree
from itemlens.methods.latent.method import Latent
from itemlens.methods.observed_score.delta_plot import DeltaPlot
from itemlens.methods.observed_score.logistic import Logistic
from itemlens.methods.observed_score.mantel_haenszel import BreslowDay, MantelHaenszel, Standardisation
from itemlens.methods.observed_score.sibtest import Sibtest
from itemlens.methods.separable.algorithms import SeparableBart, SeparableForest
from itemlens.methods.separable.robust import Separable

_METHODS: tuple[type[Method], ...] = (
    Latent,
    MantelHaenszel,
    Logistic,
    Standardisation,
    Sibtest,
    BreslowDay,
    DeltaPlot,
    LikelihoodRatio,
    Wald,
    Raju,
    Rmsd,
    Alignment,
    Rdif,
    Mnlfa,
    Tree,
    Forest,
    PublishedForest,
    Separable,
    SeparableForest,
    SeparableBart,
)
REGISTRY = {method.name: method for method in _METHODS}


def parse_method(spec: object) -> Method:
    """A method from `NAME` or `NAME:option=value,...`, or the options object itself."""
    if isinstance(spec, Method):
        return spec
    name, _, listed = str(spec).partition(":")
    name = name.strip().lower().replace("_", "-")
    if name not in REGISTRY:
        raise InputError(
            f"There is no method {quoted(name)}. {suggestion(name, REGISTRY)} `itemlens methods` lists them."
        )
    options: dict[str, str] = {}
    key = None
    for part in filter(str.strip, listed.split(",")):
        if "=" in part:
            key, _, value = part.partition("=")
            options[key] = value.strip()
        elif key is not None:
            options[key] += f",{part}"  # a comma inside a value, such as a component's name
        else:
            raise InputError(f"{name}: {quoted(part)} has no value. Write options as {name}:option=value,option=value.")
    return REGISTRY[name].from_mapping(options, name)
