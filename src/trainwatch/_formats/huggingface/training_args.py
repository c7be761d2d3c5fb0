"""This module reads the plain values in `training_args.bin`, without unpickling it.

Unpickling would run whatever code the file names. So the pickle's opcodes are interpreted here
instead, and nothing that they name is imported or called.
"""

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
class _Placeholder:
    """Stands where unpickling would have found a class or made an object."""

    name: str = ""
    state: Any = None


def plain_values(data: bytes) -> dict[str, object]:
    """Returns the public attributes of the object that `torch.save` wrote into these bytes."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            with archive.open(name) as member:
                pickle = member.read(MAX_PICKLE + 1)
        if len(pickle) > MAX_PICKLE:
            raise UnreadableError(f"unpacks to over {MAX_PICKLE >> 20} MiB, the limit for settings")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            top = _Interpreter().run(pickle)
    except UnreadableError:
        raise
    except Exception as error:  # zipfile, its decompressors and pickletools each have their own
        raise UnreadableError(f"is not a zipped pickle ({type(error).__name__})") from None
    state = top.state if isinstance(top, _Placeholder) else top
    if not isinstance(state, dict):
        raise UnreadableError("holds no settings")
    return {name: value for name, value in state.items() if not name.startswith("_")}


class _Interpreter:
    """Runs a pickle's stack machine, but builds only lists, dicts and scalars.

    For `TrainingArguments(seed=42)`, GLOBAL pushes a placeholder for the class, and NEWOBJ replaces
    it with one for the object. EMPTY_DICT, two literals and SETITEM then build `{"seed": 42}`,
    which BUILD stores as that placeholder's state.
    """

    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._memo: dict[int, Any] = {}

    def run(self, pickle: bytes) -> Any:
        for opcode, argument, _ in pickletools.genops(pickle):
            if opcode.name == "STOP":
                break
            self._apply(opcode, argument)
        return self._stack.pop()

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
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
            stack.append(self._pop(_TUPLES[name]))
        elif name in ("TUPLE", "LIST", "FROZENSET"):
            stack.append(self._pop_to_mark())
        elif name in ("EMPTY_LIST", "EMPTY_SET", "EMPTY_DICT"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in ("APPEND", "APPENDS", "ADDITEMS", "SETITEM", "SETITEMS"):
            single = {"APPEND": 1, "SETITEM": 2}.get(name)
            self._fill(self._pop(single) if single else self._pop_to_mark())
        elif name == "GLOBAL":
            stack.append(_Placeholder(argument))
        elif name == "STACK_GLOBAL":
            stack.append(_Placeholder(" ".join(self._pop(2))))
        elif name == "REDUCE":
            stack.append(_result_of_call(*self._pop(2)))
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], _Placeholder):
                stack[-1].state = state
        else:
            # Any other opcode consumes its operands, and leaves placeholders for its results.
            if pickletools.markobject in opcode.stack_before:
                self._pop_to_mark()
            else:
                self._pop(len(opcode.stack_before))
            stack.extend(_Placeholder() for _ in opcode.stack_after)

    def _fill(self, items: list[Any]) -> None:
        """Adds items to the list, or keys and values to the dict, on top of the stack."""
        target = self._stack[-1]
        if isinstance(target, list):
            target.extend(items)
        elif isinstance(target, dict):
            pairs = zip(items[::2], items[1::2], strict=False)
            target.update((key, value) for key, value in pairs if isinstance(key, str))


def _result_of_call(function: Any, arguments: Any) -> Any:
    """Returns an enum's value as a string, and a placeholder for any other call.

    An enum is pickled as a call with its value, or as a `getattr` of its name.
    """
    name = function.name if isinstance(function, _Placeholder) else ""
    if isinstance(arguments, list) and arguments and isinstance(arguments[-1], str):
        if len(arguments) == 1 and name.startswith(("transformers.", "trl.", "peft.")):
            return arguments[0]
        if len(arguments) == 2 and name.endswith(" getattr"):
            return arguments[1].lower()
    return _Placeholder()
