"""The plain values in `training_args.bin`. Nothing that the pickle names is imported or called."""

from __future__ import annotations

import io
import pickletools
import warnings
import zipfile
from dataclasses import dataclass
from typing import Any

from trainwatch._model.curves import UnreadableError

MAX_PICKLE = 4 * 1024 * 1024
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTES")
_MARK = object()


@dataclass
class _Inert:
    """Where unpickling would have found a class or made an object."""

    name: str = ""
    state: Any = None


def plain_values(data: bytes) -> dict[str, object]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            with archive.open(name) as member:
                pickle = member.read(MAX_PICKLE + 1)
        if len(pickle) > MAX_PICKLE:
            raise UnreadableError(f"unpacks to over {MAX_PICKLE >> 20} MiB, the limit for settings")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            top = _Machine().run(pickle)
    except UnreadableError:
        raise
    except Exception as error:  # zipfile, its decompressors and pickletools each have their own
        raise UnreadableError(f"is not a zipped pickle ({type(error).__name__})") from None
    state = top.state if isinstance(top, _Inert) else top
    if not isinstance(state, dict):
        raise UnreadableError("holds no settings")
    return {name: value for name, value in state.items() if not name.startswith("_")}


class _Machine:
    """Follows a pickle's stack, building only lists, dicts and scalars."""

    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._memo: dict[int, Any] = {}

    def run(self, pickle: bytes) -> Any:
        for opcode, argument, _ in pickletools.genops(pickle):
            if opcode.name == "STOP":
                break
            self._apply(opcode, argument)
        return self._stack.pop()

    def _take(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _take_to_mark(self) -> list[Any]:
        return list(iter(self._stack.pop, _MARK))[::-1]

    def _apply(self, opcode: Any, argument: Any) -> None:
        name, stack = opcode.name, self._stack
        if name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif any(kind in name for kind in _LITERALS):
            stack.append(argument)
        elif name == "MARK":
            stack.append(_MARK)
        elif name.endswith("PUT") or name == "MEMOIZE":
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(self._memo[argument])
        elif name in _TUPLES:
            stack.append(self._take(_TUPLES[name]))
        elif name in ("TUPLE", "LIST", "FROZENSET"):
            stack.append(self._take_to_mark())
        elif name in ("EMPTY_LIST", "EMPTY_SET", "EMPTY_DICT"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in ("APPEND", "APPENDS", "ADDITEMS", "SETITEM", "SETITEMS"):
            single = {"APPEND": 1, "SETITEM": 2}.get(name)
            self._fill(self._take(single) if single else self._take_to_mark())
        elif name == "GLOBAL":
            stack.append(_Inert(argument))
        elif name == "STACK_GLOBAL":
            stack.append(_Inert(" ".join(self._take(2))))
        elif name == "REDUCE":
            stack.append(_called(*self._take(2)))
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], _Inert):
                stack[-1].state = state
        else:
            marked = pickletools.markobject in opcode.stack_before
            _ = self._take_to_mark() if marked else self._take(len(opcode.stack_before))
            stack.extend(_Inert() for _ in opcode.stack_after)

    def _fill(self, items: list[Any]) -> None:
        target = self._stack[-1]
        if isinstance(target, list):
            target.extend(items)
        elif isinstance(target, dict):
            pairs = zip(items[::2], items[1::2], strict=False)
            target.update((key, value) for key, value in pairs if isinstance(key, str))


def _called(function: Any, arguments: Any) -> Any:
    """An enum is pickled as a call with its value, or as a lookup of its name."""
    name = function.name if isinstance(function, _Inert) else ""
    if isinstance(arguments, list) and arguments and isinstance(arguments[-1], str):
        if len(arguments) == 1 and name.startswith(("transformers.", "trl.", "peft.")):
            return arguments[0]
        if len(arguments) == 2 and name.endswith(" getattr"):
            return arguments[1].lower()
    return _Inert()
