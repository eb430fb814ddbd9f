"""Read Planetoid's pickles without executing code from them.

A pickle can call any global that it names. Here each allowed global resolves to a stub that only
records its arguments and state, and the arrays are rebuilt from the recorded bytes afterwards.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from migraph.datasets.files import translate_data_errors


class _Stub:
    """A placeholder that records the constructor arguments and the state from a pickle."""

    args: tuple = ()
    state: Any = None

    def __init__(self, *args: object) -> None:
        self.args = args

    def __setstate__(self, state: object) -> None:
        self.state = state


class _ArrayStub(_Stub):
    def build_array(self) -> np.ndarray:
        _, shape, dtype_stub, is_fortran_order, data = self.state
        type_code = dtype_stub.args[0]
        byte_order = dtype_stub.state[1]
        dtype = np.dtype(type_code).newbyteorder(byte_order)
        if dtype.kind not in "biuf":
            raise ValueError(f"expected a numeric array; got dtype {dtype}.")
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran_order else "C")


class _CsrMatrixStub(_Stub):
    def build_array(self) -> scipy.sparse.csr_array:
        arrays = tuple(self.state[name].build_array() for name in ("data", "indices", "indptr"))
        matrix = scipy.sparse.csr_array(arrays, shape=self.state["_shape"], copy=True)
        matrix.check_format(full_check=True)
        return matrix


class _DefaultDictStub(dict):
    def __init__(self, default_factory: object = None) -> None:
        super().__init__()


class _EncodeStub(_Stub):
    """A stub for `codecs.encode`, with which Python 3 pickles bytes. It returns the latin-1 str."""

    def __new__(cls, text: str, encoding: str) -> Any:
        return text


_STUB_CLASSES: dict[tuple[str, str], type] = {
    ("numpy", "_reconstruct"): _ArrayStub,
    ("numpy", "ndarray"): _Stub,
    ("numpy", "dtype"): _Stub,
    ("scipy", "csr_matrix"): _CsrMatrixStub,
    ("scipy", "csr_array"): _CsrMatrixStub,
    ("collections", "defaultdict"): _DefaultDictStub,
    ("__builtin__", "list"): _Stub,
    ("builtins", "list"): _Stub,
    ("_codecs", "encode"): _EncodeStub,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        package, _, _ = module.partition(".")
        stub_class = _STUB_CLASSES.get((package, name))
        if stub_class is None:
            raise ValueError(f"the global {module}.{name} is not allowed, and was not called.")
        # A new subclass, since a pickle can set attributes on the class that it receives.
        return type(name, (stub_class,), {})


def read_pickle(path: Path) -> Any:
    """Read a pickle that contains a numeric array, a CSR matrix, or built-in lists and dicts."""
    with translate_data_errors(path), path.open("rb") as file:
        try:
            return _resolve_stubs(_RestrictedUnpickler(file, encoding="latin1").load())
        except (pickle.UnpicklingError, TypeError, AttributeError, MemoryError) as error:
            raise ValueError(f"the file is not a valid Planetoid pickle ({error}).") from error


def _resolve_stubs(content: object) -> object:
    if type(content) is dict:
        return {key: _resolve_stubs(value) for key, value in content.items()}
    return content.build_array() if isinstance(content, _ArrayStub | _CsrMatrixStub) else content
