"""Takes elements from one DICOM file into another as their stored bytes, so that none changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, PN_DELIMS, TEXT_VR_DELIMS

from atlasseg.formats.dicom.files import items
from atlasseg.imaging.arrays import Ints

UTF_8 = "ISO_IR 192"
_CHARACTER_SET = "SpecificCharacterSet"
_WORD_BYTES = {
    "AT": 2, "OW": 2, "SS": 2, "US": 2, "FL": 4, "OF": 4, "OL": 4, "SL": 4, "UL": 4,
    "FD": 8, "OD": 8, "OV": 8, "SV": 8, "UV": 8,
}  # fmt: skip
_ESCAPE = b"\x1b"


@dataclass(frozen=True)
class Carrier:
    """Into little endian. With `text_from`, text in those encodings becomes UTF-8."""

    is_implicit: bool
    text_from: Sequence[str] = ()

    def dataset(self, source: Dataset) -> Dataset:
        """A copy that pydicom writes without decoding it."""
        copy = Dataset({tag: self._element(source, tag) for tag in _tags(source)})
        self.declare(copy)
        return copy

    def declare(self, dataset: Dataset) -> None:
        """Tell pydicom that the dataset's bytes are already as they are to be written."""
        own = dataset.get(_CHARACTER_SET)
        dataset.set_original_encoding(
            self.is_implicit, True, convert_encodings(own) if own else "iso8859"
        )

    def _element(self, source: Dataset, tag: BaseTag) -> DataElement | RawDataElement:
        if (inner := _items(source, tag)) is not None:
            plain = Carrier(self.is_implicit)
            copies = [(plain if _CHARACTER_SET in each else self).dataset(each) for each in inner]
            # In implicit VR, only an undefined length shows that a private element is a sequence.
            return DataElement(tag, "SQ", copies, is_undefined_length=tag.is_private)
        stored = source.get_item(tag, keep_deferred=True)
        if not isinstance(stored, RawDataElement):
            return stored
        value, vr = bytes(stored.value or b""), _vr(stored)
        if not stored.is_little_endian and (size := _WORD_BYTES.get(stored.VR or "")):
            value = np.frombuffer(value, f"u{size}").byteswap().tobytes()
        if self.text_from and vr in CUSTOMIZABLE_CHARSET_VR:
            breaks = {ord("\\"), *(PN_DELIMS if vr == "PN" else ()), *TEXT_VR_DELIMS}
            value = decode_bytes(value.rstrip(b" \0"), self.text_from, breaks).encode()
        value += (b"\0" if vr in ("UI", "UN", "OB") else b" ") * (len(value) % 2)
        return RawDataElement(tag, vr, len(value), value, 0, self.is_implicit, True)


def _tags(dataset: Dataset) -> list[BaseTag]:
    """A group's length is retired, and would no longer be true."""
    return [tag for tag in sorted(dataset.keys()) if tag.element]


def _vr(stored: DataElement | RawDataElement) -> str:
    if stored.VR not in (None, "UN"):
        return str(stored.VR)
    known = dictionary_VR(stored.tag) if dictionary_has_tag(stored.tag) else "UN"
    return known if len(known) == 2 else "UN"


def _items(dataset: Dataset, tag: BaseTag) -> list[Dataset] | None:
    """None unless the element is a sequence."""
    return items(dataset, tag) if _vr(dataset.get_item(tag, keep_deferred=True)) == "SQ" else None


def has_plain_text(dataset: Dataset) -> bool:
    """Whether all of its text is ASCII, which reads the same in every character set."""
    return all(text.isascii() and _ESCAPE not in text for text in _texts(dataset))


def _texts(dataset: Dataset) -> Iterator[bytes]:
    for tag in _tags(dataset):
        stored = dataset.get_item(tag, keep_deferred=True)
        if (inner := _items(dataset, tag)) is not None:
            yield from (text for each in inner for text in _texts(each))
        elif stored.value and _vr(stored) in CUSTOMIZABLE_CHARSET_VR:
            yield stored.value if isinstance(stored.value, bytes) else str(stored.value).encode()


def says_the_same(first: Dataset, second: Dataset) -> bool:
    """Whether two items that were read have the same elements, however each is encoded."""
    return _tags(first) == _tags(second) and all(_agree(first, second, tag) for tag in _tags(first))


def _agree(first: Dataset, second: Dataset, tag: BaseTag) -> bool:
    ours, theirs = _items(first, tag), _items(second, tag)
    if ours is not None and theirs is not None:
        return len(ours) == len(theirs) and all(map(says_the_same, ours, theirs))
    one, other = (each.get_item(tag, keep_deferred=True) for each in (first, second))
    if isinstance(one, RawDataElement) and isinstance(other, RawDataElement):
        if size := _WORD_BYTES.get(one.VR or ""):
            return np.array_equal(_words(one, size), _words(other, size))
        # Numbers must be the very same digits. Text may be in another character set.
        if _vr(one) not in CUSTOMIZABLE_CHARSET_VR:
            return _unpadded(one) == _unpadded(other)
    return str(first[tag].value or "") == str(second[tag].value or "")


def _words(stored: RawDataElement, size: int) -> Ints:
    return np.frombuffer(stored.value or b"", f"{'<' if stored.is_little_endian else '>'}u{size}")


def _unpadded(stored: RawDataElement) -> bytes:
    return bytes(stored.value or b"").rstrip(b" \0")
