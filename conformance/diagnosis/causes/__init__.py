"""The registry of causes. Importing a module here adds its causes to CAUSES."""

# isort: off
# The most common families come first, since the first model that fits is reported.
from . import general, comparisons, min_max, algebra, formulas, precision, libraries  # noqa: F401
from .cause import CAUSES

CAUSE_TEXTS = {name: cause.text for name, cause in CAUSES.items()}
CAUSE_BY_MODEL = {model: cause for cause in CAUSES.values() for model in cause.models}
NAME_BY_MODEL = {
    model: f"{cause.name}#{ordinal}" for cause in CAUSES.values() for ordinal, model in enumerate(cause.models, 1)
}
MODELS = sorted(CAUSE_BY_MODEL, key=lambda model: model.is_rare)
