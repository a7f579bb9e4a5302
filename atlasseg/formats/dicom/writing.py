"""What every DICOM file that we write has in common."""

from datetime import datetime
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from atlasseg import __version__

MANUFACTURER = "atlasseg"
AUTOMATIC_LABEL = "AUTO atlasseg"
# How the ID and the name of a converted image's made-up patient begin.
ARTIFICIAL = "ARTIFICIAL"
# Derived from a UUID, which needs no registered root (PS3.5, B.2).
IMPLEMENTATION_UID = "2.25.173908519471825362804177395226541180637"
IMPLEMENTATION_NAME = f"{MANUFACTURER} {__version__}"[:16]


def new_uid() -> str:
    """A random UID under 2.25, which needs no registered root."""
    return str(uid.generate_uid(prefix=None))


def item(**attributes: object) -> Dataset:
    """A dataset with these attributes, by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def decimal(value: float, places: int = 4) -> str:
    """A decimal string, which may have 16 bytes at most."""
    return f"{round(value, places) + 0.0:.{places}f}".rstrip("0").rstrip(".")


def new_instance(sop_class: str, created: datetime) -> Dataset:
    """A dataset with a new UID, which names atlasseg as its maker."""
    return item(
        SOPClassUID=sop_class,
        SOPInstanceUID=new_uid(),
        InstanceCreationDate=f"{created:%Y%m%d}",
        InstanceCreationTime=f"{created:%H%M%S}",
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=__version__,
    )


def save(dataset: Dataset, path: Path, syntax: uid.UID = uid.ImplicitVRLittleEndian) -> None:
    """By default in implicit VR, which every system takes and whose lengths have 32 bits."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.ImplementationClassUID = uid.UID(IMPLEMENTATION_UID)
    dataset.file_meta.ImplementationVersionName = IMPLEMENTATION_NAME
    dataset.save_as(path, enforce_file_format=True)
