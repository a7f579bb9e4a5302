"""The Dask cluster that a run starts or is given."""
