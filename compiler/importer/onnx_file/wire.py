"""The Protocol Buffers encoding: a message is a row of numbered fields, each an integer or some bytes."""

from __future__ import annotations

import mmap

import numpy as np

_INTEGER, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class Malformed(Exception):
    """The bytes are not what their place in the file calls for."""


class Message:
    """The fields in a part of `data`. Their bytes are not touched until they are asked for."""

    def __init__(self, data: mmap.mmap | bytes, span: slice) -> None:
        self.data, self.span = data, span
        self._fields: dict[int, list[int | slice]] = {}
        at = span.start
        while at < span.stop:
            key, at = _varint(data, at, span.stop)
            value: int | slice
            if key & 7 == _INTEGER:
                value, at = _varint(data, at, span.stop)
            else:
                if key & 7 == _BYTES:
                    length, at = _varint(data, at, span.stop)
                else:
                    length = _FIXED_WIDTHS.get(key & 7, -1)
                if key < 8 or not 0 <= length <= span.stop - at:
                    raise Malformed("it is cut short or garbled")
                value, at = slice(at, at + length), at + length
            self._fields.setdefault(key >> 3, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def spans(self, number: int) -> list[slice]:
        values = self._fields.get(number, [])
        spans = [value for value in values if isinstance(value, slice)]
        if len(spans) != len(values):
            raise Malformed("a field holds a number in place of bytes")
        return spans

    def integers(self, number: int) -> np.ndarray:
        parts = [
            _varints(self.data[value]) if isinstance(value, slice) else np.array([value], np.int64)
            for value in self._fields.get(number, [])
        ]
        return np.concatenate(parts) if parts else np.zeros(0, np.int64)

    def integer(self, number: int) -> int:
        value = self._fields.get(number, [0])[-1]
        if isinstance(value, slice):
            raise Malformed("a field holds bytes in place of a number")
        return value

    def bytes(self, number: int) -> bytes:
        return b"".join(self.data[span] for span in self.spans(number))

    def texts(self, number: int) -> list[str]:
        try:
            return [self.data[span].decode() for span in self.spans(number)]
        except UnicodeDecodeError:
            raise Malformed("a name is not UTF-8") from None

    def text(self, number: int) -> str:
        return (self.texts(number) or [""])[-1]

    def messages(self, number: int) -> list[Message]:
        return [Message(self.data, span) for span in self.spans(number)]

    def message(self, number: int) -> Message:
        return Message(self.data, (self.spans(number) or [slice(0, 0)])[-1])

    def pairs(self, number: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}


def field(number: int, value: int | str | bytes) -> bytes:
    """One field, encoded."""
    if isinstance(value, int):
        return _encoded(number << 3 | _INTEGER) + _encoded(value)
    data = value.encode() if isinstance(value, str) else value
    return _encoded(number << 3 | _BYTES) + _encoded(len(data)) + data


def _encoded(number: int) -> bytes:
    digits = [number >> shift & 127 for shift in range(0, max(1, number.bit_length()), 7)]
    return bytes([*[digit | 128 for digit in digits[:-1]], digits[-1]])


def _varint(data: mmap.mmap | bytes, at: int, end: int) -> tuple[int, int]:
    """A signed 64-bit integer, and the place after it. Each byte holds 7 bits, and whether more follow."""
    value = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        value |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return (value + 2**63) % 2**64 - 2**63, at
    raise Malformed("it is cut short or garbled")


def _varints(data: bytes) -> np.ndarray:
    digits = np.frombuffer(data, np.uint8)
    if not data:
        return np.zeros(0, np.int64)
    ends = np.flatnonzero(digits < 128) + 1
    lengths = np.diff(ends, prepend=0)
    if data[-1] >= 128 or lengths.max() > 10:
        raise Malformed("a list of numbers is garbled")
    values = np.zeros(len(ends), np.int64)
    for place in range(lengths.max()):
        longer = lengths > place
        values[longer] |= (digits[(ends - lengths)[longer] + place] & 127).astype(np.int64) << 7 * place
    return values
