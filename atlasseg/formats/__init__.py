"""Reads and writes DICOM, NIfTI, NRRD and MetaImage."""
