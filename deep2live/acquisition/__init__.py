"""Running the microscope, and reprocessing what it recorded."""
