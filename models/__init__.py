"""Aspect-level sentiment models built on `absacap_kernels`. The names in `__all__` are public; submodules are not.

`absacap train` makes a model, `load` opens it, and `Predictor.predict` scores texts. `read_examples` reads a data file.
"""

from .data.reading import read_examples
from .errors import InputError
from .examples import Example
from .predictor import Prediction, Predictor, load
from .storage.old_pickles import register_old_names as _register_old_names

__all__ = ["Example", "InputError", "Prediction", "Predictor", "load", "read_examples"]
__version__ = "0.1.0"

_register_old_names()
