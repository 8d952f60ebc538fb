"""Finds and loads libkiln.so, and turns its statuses into exceptions."""

import ctypes
import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

_EXCEPTIONS: dict[int, type[Exception]] = {1: ValueError, 2: NotImplementedError}

# The Python argument that each field of attention's structs comes from.
ARGUMENTS = {
    "batch": "q",
    "num_heads_q": "q",
    "num_heads_kv": "k",
    "head_dim_qk": "q",
    "head_dim_v": "v",
    "queries.max_length": "q",
    "keys.max_length": "k",
    "scale": "softmax_scale",
    "soft_cap.cap": "softcap",
    "dropout.probability": "dropout_p",
    "queries.starts": "cu_seqlens_q",
    "queries.lengths": "seqused_q",
    "keys.starts": "cu_seqlens_k",
    "keys.lengths": "cache_seqlens or seqused_k",
    "lengths": "cache_seqlens",
    "cache.block_table": "block_table",
    "cache.slots": "cache_batch_idx",
    "cache.first_keys": "cache_leftpad",
    "rotary.dim": "rotary_cos",
    "rotary.positions": "rotary_cos",
    "num_parts": "outs",
}


class CChoice(ctypes.Structure):
    """kiln_choice."""

    _fields_ = (
        ("instance", ctypes.c_char_p),
        ("explanation", ctypes.c_char_p),
        ("pipeline", ctypes.c_int32),
        ("general", ctypes.c_int32),
    )


@dataclass(frozen=True)
class LibraryInfo:
    """What the loaded library was built for."""

    path: Path
    backend: str  # "cuda", "hip" or "emulator"
    targets: tuple[str, ...]
    device_type: str  # Of the tensors that it takes: "cuda" or "cpu".


class Operation:
    """The functions of kiln.h for a call that has a workspace, and a choice of kernels."""

    def __init__(self, dll: ctypes.CDLL, name: str, structs: int = 1, kernels: int = 1) -> None:
        self.kernels = kernels  # Those that it chooses.
        self.launch = dll[f"kiln_{name}"]
        self.launch.argtypes = (*(ctypes.c_char_p,) * structs, ctypes.c_void_p)
        self.workspace_bytes = dll[f"kiln_{name}_workspace_bytes"]
        self.explain = dll[f"kiln_explain_{name}"]


class Library:
    """The functions of kiln.h. Argument structs are passed as bytes."""

    def __init__(self, path: Path) -> None:
        dll = ctypes.CDLL(str(path))
        for text in (dll.kiln_backend, dll.kiln_targets, dll.kiln_last_error_message):
            text.restype = ctypes.c_char_p
        self._last_error_message = dll.kiln_last_error_message
        self.current_target = dll.kiln_current_target
        self.forward = Operation(dll, "attention_forward")
        self.backward = Operation(dll, "attention_backward", structs=2)
        self.append_kv = dll.kiln_append_kv
        self.merge_attention_states = dll.kiln_merge_attention_states
        self.packed_weight_bytes = dll.kiln_packed_weight_bytes
        self.fastest_weight_layout = dll.kiln_fastest_weight_layout
        self.pack_weight = dll.kiln_pack_weight
        self.unpack_weight = dll.kiln_unpack_weight
        self.quantize = dll.kiln_quantize
        self.gemm = Operation(dll, "gemm")
        self.gemm_list = dll.kiln_gemm_list
        self.gemm_list.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
        self.fused_moe = Operation(dll, "fused_moe", kernels=2)
        for launch in (
            self.append_kv,
            self.merge_attention_states,
            self.pack_weight,
            self.unpack_weight,
            self.quantize,
        ):
            launch.argtypes = (ctypes.c_char_p, ctypes.c_void_p)

        backend = dll.kiln_backend().decode()
        targets = tuple(dll.kiln_targets().decode().split(","))
        self.info = LibraryInfo(path, backend, targets, "cpu" if backend == "emulator" else "cuda")

    def raise_error(self, status: int, arguments: Mapping[str, str] = ARGUMENTS) -> NoReturn:
        """Raises the failure that this thread's latest call returned.

        `arguments` names the Python argument behind a field, or behind all of a field's members.
        """
        message = self._last_error_message().decode(errors="replace")
        field, _, reason = message.partition(": ")
        name = field.partition("[")[0]
        if argument := arguments.get(name) or arguments.get(name.partition(".")[0]):
            message = f"{argument}: {field} {reason}"
        raise _EXCEPTIONS.get(status, RuntimeError)(message)


def _own_library() -> Path:
    """An editable install has two folders: the sources, and what was built."""
    paths = [Path(folder, "libkiln.so") for folder in sys.modules["kiln_kernels"].__path__]
    return next(filter(Path.exists, paths), paths[0])


@functools.cache
def load() -> Library:
    """The library that KILN_LIBRARY names, else the package's own."""
    chosen = os.environ.get("KILN_LIBRARY")
    path = Path(chosen).absolute() if chosen else _own_library()
    try:
        return Library(path)
    except (OSError, AttributeError) as error:
        if chosen:
            raise RuntimeError(f"KILN_LIBRARY: cannot load Kiln from it: {error}") from None
        raise RuntimeError(
            f"cannot load Kiln: {error}. Install the package with `pip install .`, "
            "or set KILN_LIBRARY to a built libkiln.so"
        ) from None


def library_info() -> LibraryInfo:
    """Loads the library, and says what it was built for. Touches no device."""
    return load().info


def current_target() -> str:
    """The target of the current GPU, or the one that the emulator plays, such as "sm_90a"."""
    library = load()
    name = ctypes.c_char_p()
    if status := library.current_target(ctypes.byref(name)):
        library.raise_error(status)
    return (name.value or b"").decode()
