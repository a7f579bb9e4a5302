"""DICOM CT series and RT Structure Sets, in and out."""
