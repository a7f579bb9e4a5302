"""The DICOM node: it receives CTs, queues them, contours them and sends the structure sets."""
