"""Sessions and calibrations in Zarr, and other people's file formats."""
