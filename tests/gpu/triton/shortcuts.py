"""Makes Triton's interpreter several times as fast. Most of its time goes to working out the same types again."""

from functools import partial

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, TensorHandle

SEMANTIC = interpreter.interpreter_semantic
_PLAIN_TYPES = {"fp32", "int1", "int32", "int64"}  # which numpy computes as Triton does
_UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "and": np.bitwise_and,
    "lt": np.less,
    "gt": np.greater,
    "eq": np.equal,
}


def _call_helper(function, *arguments, **keywords):
    """As the interpreter does, but without patching the language again."""
    return function.rewrite()(*arguments, **keywords)


def _remembering(initialise, key):
    """An `__init__` that works out its fields once for each key."""
    known = {}

    def remembered(self, *arguments):
        name = key(*arguments)
        if name not in known:
            initialise(self, *arguments)
            known[name] = dict(vars(self))
        vars(self).update(known[name])

    return remembered


_block_type = _remembering(tl.block_type.__init__, lambda element, shape: (element.name, *map(int, shape)))
_tensor_of_type = _remembering(tl.tensor.__init__, lambda _, kind: kind.name)


def _tensor(self, handle, type):
    _tensor_of_type(self, handle, type)
    self.handle = handle


def _in_numpy(function, twin_of):
    """Triton computes the first result for each set of types and constants, and a numpy twin the later ones.

    `twin_of(result, *arguments)` gives the twin, or None. It must agree with that first result.
    """
    known = {}

    def shortcut(*arguments, _semantic=None, **keywords):
        key, operands = [repr(keywords)], []
        for argument in arguments:
            value = argument.value if type(argument) is tl.constexpr else argument
            key.append(value.type.name if type(value) is tl.tensor else repr(value))
            operands.append(value.handle.data if type(value) is tl.tensor else value)
        if found := known.get(tuple(key)):
            (twin, fields, dtype), result = found, object.__new__(tl.tensor)
            vars(result).update(fields, handle=TensorHandle(twin(*operands), dtype))
            return result
        result = function(*arguments, **keywords)
        if twin := twin_of(result, *arguments):
            np.testing.assert_array_equal(twin(*operands), result.handle.data, strict=True)
            known[tuple(key)] = twin, dict(vars(result)), result.handle.dtype
        return result

    return shortcut


def _are_plain(*values):
    return all(value.dtype.name in _PLAIN_TYPES for value in values if type(value) is tl.tensor)


def _operator_twin(ufunc, result, left, right):
    if result.dtype.is_ptr():
        width = max(result.dtype.element_ty.primitive_bitwidth // 8, 1)
        return lambda pointers, offsets: ufunc(pointers, (np.asarray(offsets, np.int64) * width).astype(np.uint64))
    dtype = result.handle.data.dtype
    return _are_plain(left, right) and (ufunc if dtype == np.bool_ else partial(ufunc, dtype=dtype, casting="unsafe"))


def _reflected_twin(ufunc, result, right, left):
    twin = _operator_twin(ufunc, result, left, right)
    return twin and (lambda right, left: twin(left, right))


def _where_twin(result, *arguments):
    dtype = result.handle.data.dtype
    return _are_plain(*arguments) and (lambda *operands: np.where(*operands).astype(dtype, copy=False))


def _reshaping_twin(result, *_):
    shape = result.handle.data.shape
    return lambda data, *_: data.reshape(shape)


def _constant_twin(result, *arguments):
    data = result.handle.data
    return not any(type(value) is tl.tensor for value in arguments) and (lambda *_: data)


def _method(name, twin_of):
    return _in_numpy(partial(getattr(tl.tensor, name), _semantic=SEMANTIC), twin_of)


def _broadcast(left, right, plain=SEMANTIC.broadcast_impl_value, shapes={}):  # noqa: B006
    """Which of the two grows, and to what type, is remembered."""
    key = left.type.name, right.type.name
    if key not in shapes:
        pairs = zip((left, right), plain(left, right), strict=True)
        shapes[key] = [None if new is old else (new.handle.data.shape, new.type) for old, new in pairs]
    return tuple(old if new is None else _grown(old, *new) for old, new in zip((left, right), shapes[key], strict=True))


def _grown(tensor, shape, kind):
    data = np.empty(shape, tensor.handle.data.dtype if tensor.type.is_block() else _numpy_dtype(tensor.handle.dtype))
    data[...] = tensor.handle.data
    return tl.tensor(TensorHandle(data, tensor.handle.dtype.scalar), kind)


def _numpy_dtype(kind, plain=interpreter._get_np_dtype, known={}):  # noqa: B006
    if kind.name not in known:
        known[kind.name] = plain(kind)
    return known[kind.name]


# What to patch, by owner.
SHORTCUTS = {
    InterpretedFunction: {"__call__": _call_helper},
    tl.block_type: {"__init__": _block_type},
    tl.tensor: {
        "__init__": _tensor,
        "__getitem__": _method("__getitem__", _reshaping_twin),
        **{f"__{op}__": _method(f"__{op}__", partial(_operator_twin, ufunc)) for op, ufunc in _UFUNCS.items()},
        **{f"__r{op}__": _method(f"__r{op}__", partial(_reflected_twin, _UFUNCS[op])) for op in ("add", "sub", "mul")},
    },
    SEMANTIC: {
        "broadcast_impl_value": _broadcast,
        "where": _in_numpy(SEMANTIC.where, _where_twin),
        "arange": _in_numpy(SEMANTIC.arange, _constant_twin),
        "scalar_constant": _in_numpy(SEMANTIC.scalar_constant, _constant_twin),
    },
    TensorHandle: {"__post_init__": lambda handle: None},
    interpreter: {"_get_np_dtype": _numpy_dtype},
}
